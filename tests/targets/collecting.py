"""Programs that spend a known time in the garbage collector: `collecting.py CASE`.

For each line on its input it prints its CPU time in collections, as `gc.callbacks` measures it, and in all.
That is up to the time that the line gives, or else up to now.
"""

import asyncio
import gc
import sys
import threading
import time
from array import array
from bisect import bisect

CATALOG = [[n] for n in range(400_000)]
spent = began = 0.0
# At each start and end of a collection. Arrays give the collector no work.
TIMES, SPENT, IN_ALL = array("d"), array("d"), array("d")


def clock(phase, info):
    global spent, began
    if phase == "start":
        began = time.thread_time()
    else:
        spent += time.thread_time() - began
    SPENT.append(spent)
    IN_ALL.append(time.process_time())
    TIMES.append(time.time())


def counts_at(moment):
    while TIMES[-1] <= moment:
        time.sleep(0.01)
    after = bisect(TIMES, moment)
    part = (moment - TIMES[after - 1]) / (TIMES[after] - TIMES[after - 1])
    return [each[after - 1] + part * (each[after] - each[after - 1]) for each in (SPENT, IN_ALL)]


def report():
    for line in sys.stdin:
        print(*(counts_at(float(line)) if line.strip() else (spent, time.process_time())), flush=True)


def make_rows():
    return [[n] for n in range(150_000)]


def checksum():
    total = 0
    for n in range(300_000):
        total += n & 7


def pressure():
    while True:
        make_rows()
        checksum()


def frozen():
    gc.freeze()
    gc.set_threshold(1_000_000)
    pressure()


def beside_a_busy_thread():
    def spin():
        while True:
            checksum()

    threading.Thread(target=spin, name="bystander", daemon=True).start()
    pressure()


class Stubborn:
    def __del__(self):
        time.sleep(600)


def stuck_finalizer():
    """One collection never ends, and so no other begins."""

    def collect():
        cycle = Stubborn()
        cycle.me = cycle
        del cycle
        gc.collect()

    threading.Thread(target=collect, daemon=True).start()
    time.sleep(0.2)
    pressure()


def in_a_loop():
    async def tidy():
        while True:
            gc.collect()
            await asyncio.sleep(0.05)

    CATALOG.extend([n] for n in range(3_000_000))
    print("ready", flush=True)
    asyncio.run(tidy())


gc.callbacks.append(clock)
threading.Thread(target=report, daemon=True).start()
if sys.argv[1] != "in_a_loop":
    print("ready", flush=True)
globals()[sys.argv[1]]()
