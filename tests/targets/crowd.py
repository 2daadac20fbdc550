"""One busy thread among parked ones: `crowd.py DEPTH PARKED PARKED_DEPTH [timed]`.

Only `left` calls `left_leaf` and only `right` calls `right_leaf`, so any other pair is a torn stack.
SIGUSR1 adds eight threads parked 100 frames deep. With `timed`, SIGUSR2 prints the share of its time that it
has lost since the last one.
"""

import array
import os
import signal
import sys
import threading
import time


def say(value):
    # A signal handler's `print` fails if it interrupts another.
    os.write(1, f"{value}\n".encode())


def left_leaf():
    for _ in range(1400):
        pass


def right_leaf():
    for _ in range(600):
        pass


def left():
    left_leaf()


def right():
    right_leaf()


def work():
    say("ready")
    while True:
        left()
        right()
        if is_timed:
            round_ends.append(time.perf_counter())


def print_lost_share(*_):
    """Against the median round of each 50, since a shared machine's speed drifts by more than is lost."""
    import statistics

    rounds = [end - start for start, end in zip(round_ends, round_ends[1:])]  # noqa: B905, RUF007
    windows = [rounds[at : at + 50] for at in range(0, len(rounds), 50)]
    worked = [len(window) * statistics.median(window) for window in windows]
    # The median tenth of a second or so, since the machine's neighbours take whole milliseconds at times.
    spans = [slice(at, at + 50) for at in range(0, len(windows), 50)]
    shares = [1 - sum(worked[span]) / sum(map(sum, windows[span])) for span in spans]
    say(statistics.median(shares or [0]))
    del round_ends[:]


def parked(arrived):
    arrived.release()
    time.sleep(3600)


def descend(depth, then, *arguments):
    return descend(depth - 1, then, *arguments) if depth > 1 else then(*arguments)


def park(count, depth):
    arrived = threading.Semaphore(0)
    for _ in range(count):
        threading.Thread(target=descend, args=(depth, parked, arrived), daemon=True).start()
        arrived.acquire()


depth, count, parked_depth = map(int, sys.argv[1:4])
is_timed, round_ends = bool(sys.argv[4:]), array.array("d")
signal.signal(signal.SIGUSR2, print_lost_share)
signal.signal(signal.SIGUSR1, lambda *_: park(8, 100))
park(count, parked_depth)
if depth > 4:
    descend(depth - 4, work)
work()
