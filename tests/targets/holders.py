"""Plants holders of memory, and prints what tracemalloc measured for each and what the collector tracks.

The arguments are the number of items in each holder, and the holders' names.
"""

import asyncio
import collections
import functools
import gc
import json
import queue
import sys
import threading
import time
import tracemalloc

SECRET = "".join(reversed("terces_detnalp"))
RESULTS = {}
ERRORS = []
JOBS = queue.Queue()
EVENTS = queue.SimpleQueue()
RECENT = collections.OrderedDict()
ARRAYS = []
GREENLETS = []
CHAIN = None


class Order:
    def __init__(self, number):
        self.number = number + 1000
        self.note = f"{SECRET} {number}"
        self.lines = [number * 1.5, f"line {number}"]


class Link:
    __slots__ = ("following", "load")

    def __init__(self, following, load):
        self.following, self.load = following, load


class Registry:
    orders = []  # noqa: RUF012


@functools.lru_cache(maxsize=None)  # noqa: UP033
def price(number):
    return f"{SECRET} costs {number}" * 4


def make_counter():
    seen = set()

    def count(item):
        seen.add(item)

    return count


count = make_counter()


def load(number):
    payload = bytes(300 + number % 100)
    raise ValueError(f"{SECRET} {len(payload)}")


def plant_dict(items):
    RESULTS.update((f"{SECRET}_{n}", {SECRET: bytes(100), "n": n + 1000}) for n in range(items))


def plant_lru_cache(items):
    for number in range(items):
        price(number)


def plant_class(items):
    Registry.orders.extend(map(Order, range(items)))


def plant_closure(items):
    for number in range(items):
        count(f"é{SECRET}{number}" * 3)


def plant_exceptions(items):
    for number in range(items):
        try:
            load(number)
        except ValueError as error:
            ERRORS.append(error)


def plant_queue(items):
    for number in range(items):
        JOBS.put((number + 1000, bytearray(200)))


def plant_simple_queue(items):
    for _ in range(items):
        EVENTS.put(bytes(200))


def plant_ordered_dict(items):
    RECENT.update((number + 1000, bytes(100)) for number in range(items))


def plant_chain(items):
    global CHAIN
    for _ in range(items):
        CHAIN = Link(CHAIN, bytes(100))


def plant_numpy(items):
    import numpy

    ARRAYS.extend(numpy.ones((100, 50))[1:, ::2] for _ in range(items // 100))
    ARRAYS.append(numpy.array([f"{SECRET}{number}" for number in range(items)], object))


def worker(items, ready):
    backlog = [bytes(200) for _ in range(items)]
    ready.set()
    time.sleep(3600)
    return backlog


def plant_thread(items):
    ready = threading.Event()
    threading.Thread(target=worker, args=(items, ready), name=SECRET, daemon=True).start()
    ready.wait()


async def handler():
    body = bytes(100_000)
    await asyncio.sleep(3600)
    return body


async def serve(items, ready):
    tasks = [asyncio.create_task(handler()) for _ in range(items // 100)]
    # It runs once every task, this one too, has made its coroutines and waits.
    asyncio.get_running_loop().call_soon(ready.set)
    await asyncio.wait(tasks)


def plant_tasks(items):
    ready = threading.Event()
    threading.Thread(target=lambda: asyncio.run(serve(items, ready)), daemon=True).start()
    ready.wait()


def serve_client():
    import greenlet

    session = bytes(100_000)
    greenlet.getcurrent().parent.switch()
    return session


def plant_greenlets(items):
    import greenlet

    for _ in range(items // 100):
        GREENLETS.append(greenlet.greenlet(serve_client))
        GREENLETS[-1].switch()


def main(items, names):
    if "numpy" in names:
        import numpy  # noqa: F401
    if "greenlets" in names:
        import greenlet  # noqa: F401
    measured = {}
    for name in names:
        tracemalloc.start()
        globals()[f"plant_{name}"](items)
        measured[name] = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    gc.collect()
    gc.disable()
    # Garbage that only the collector knows of.
    for _ in range(1000):
        link = Link(None, None)
        link.following = link
    tracked = collections.Counter(type(each).__name__ for each in gc.get_objects())
    print(json.dumps({"bytes": measured, "tracked": tracked, "frozen": gc.get_freeze_count()}), flush=True)
    time.sleep(3600)


main(int(sys.argv[1]), sys.argv[2:])
