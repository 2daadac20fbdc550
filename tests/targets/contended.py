"""Threads that get in each other's way, or don't: `contended.py MODE`."""

import hashlib
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

first, second = threading.Lock(), threading.Lock()
both_hold_one = threading.Barrier(2)


def spin():
    while True:
        pass


def take_turns():
    while True:
        with first:
            for _ in range(200_000):
                pass


def transfer(one, other):
    with one:
        both_hold_one.wait()
        with other:
            pass


def digest():
    data = bytes(2**24)
    while True:
        hashlib.sha256(data).digest()


def slow_query():
    time.sleep(600)


def start(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


mode = sys.argv[1]
if mode == "deadlock":
    start(transfer, first, second)
    start(transfer, second, first)
elif mode in ("gil", "lock"):
    for _ in range(3):
        start(spin if mode == "gil" else take_turns)
else:
    pool = ThreadPoolExecutor(3)
    all_started = threading.Barrier(3)
    list(pool.map(lambda _: all_started.wait(), range(3)))
    start(queue.Queue().get)
    start({"healthy": spin, "native": digest, "waiting": slow_query}[mode])
print("ready", flush=True)
threading.Event().wait()
