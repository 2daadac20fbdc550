"""A process whose memory is in the state that its argument names. It prints the pid to look at."""

import ctypes
import gc
import mmap
import os
import signal
import sys
import threading
import time

KEPT = []
MIB = 2**20
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


def say(value):
    # A signal handler's `print` fails if it interrupts another.
    os.write(1, f"{value}\n".encode())


def ready():
    say(os.getpid())


def furious():
    """Keeps one list, and replaces everything else. On SIGUSR1 it checks its data, and prints its rounds."""
    KEPT.extend(bytes(1000) for _ in range(20_000))
    rounds = 0

    def churn(depth):
        rows = {f"key {n}": [n * 1.5, (str(n), bytes(n % 700))] for n in range(3000)}
        # Not on the class: with a second thread, Python 3.13t never frees a class.
        cycle = type("Passing", (), {})()
        cycle.rows, cycle.itself = rows, cycle
        return churn(depth - 1) if depth else cycle

    def churn_forever():
        while True:
            churn(1)

    signal.signal(signal.SIGUSR1, lambda *_: say(rounds if [bytes(1000)] * 20_000 == KEPT else -1))
    threading.Thread(target=churn_forever, daemon=True).start()
    ready()
    while True:
        churn(rounds % 3)
        rounds += 1
        # So that the cycles stay few, however seldom this Python collects by itself.
        if rounds % 10 == 0:
            gc.collect()


def forked():
    """The child shares its heap with its parent, and has a large buffer that it has never touched."""
    KEPT.extend(str(number) * 50 for number in range(50_000))
    KEPT.append(bytes(256 * MIB))
    if not os.fork():
        ready()


def native():
    ctypes.memset(libc.malloc(100 * MIB), 1, 100 * MIB)
    ready()


def fragmented():
    """One object in a hundred survives, in Python's pools and in malloc's heap."""
    KEPT.extend([b"x" * size for size in (400, 4000) for _ in range(50 * MIB // size)][::100])
    ready()


def leaked():
    """As a C extension that forgets to release its references does."""
    for number in range(20_000):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(f"{number:{400 if number % 2 else 800}}"))
    ready()


def growing():
    """It grows on SIGUSR1."""
    signal.signal(signal.SIGUSR1, lambda *_: (KEPT.extend(bytes(1000) for _ in range(20_000)), ready()))
    ready()


def leaking():
    """The temporary list needs Python's new pools, but the objects that stay are made on the next line."""
    ready()
    for turn in range(10_000):
        _passing = [f"{number}x" for number in range(3000)]
        KEPT.append(tuple(f"user {turn} {number}" for number in range(50)))
        time.sleep(0.005)


def migrating():
    """The kernel splits a huge page behind migration entries, as when it compacts memory or moves it."""
    KEPT.extend(bytes(400) for _ in range(40_000))
    huge, collapse, cold = 2 * MIB, 25, 20
    starts = sorted({id(each) & -huge for each in KEPT})

    def advise(start, size, advice):
        return libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), advice) == 0

    starts = [start for start in starts if advise(start, huge, collapse)]
    say(os.getpid() if starts else 0)
    while starts:
        for start in starts:
            advise(start, mmap.PAGESIZE, cold)
        for start in starts:
            advise(start, huge, collapse)


def large():
    KEPT.extend([number] for number in range(300_000))
    ready()


globals()[sys.argv[1]]()
time.sleep(3600)
