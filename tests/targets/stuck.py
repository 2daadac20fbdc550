"""Is stuck, or only looks so, in the way that its argument names. Its main thread waits in `accept`."""

import os
import socket
import subprocess
import sys
import threading
import time

mode = sys.argv[1]
make_lock = threading.RLock if mode in ("rlock", "owner_exited") else threading.Lock
stock_lock, ledger_lock = make_lock(), make_lock()
both_hold_one = threading.Barrier(3)


def reserve():
    with stock_lock:
        both_hold_one.wait()
        with ledger_lock:
            pass


def refund():
    with ledger_lock:
        both_hold_one.wait()
        with stock_lock:
            pass


def count():
    with stock_lock:
        pass


def audit():
    with stock_lock:
        count()


def rebuild():
    with stock_lock:
        while True:
            time.sleep(0.01)


def export():
    child = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
    child.wait()


def beat():
    while True:
        time.sleep(0.02)


def start(function):
    thread = threading.Thread(target=function, name=function.__name__, daemon=True)
    thread.start()
    return thread


pid = os.getpid()
if mode in ("lock", "rlock"):
    start(reserve)
    start(refund)
    both_hold_one.wait()
elif mode in ("busy_holder", "fork"):
    start(rebuild)
    while not stock_lock.locked():
        time.sleep(0.001)
    if mode == "busy_holder":
        start(count)
    elif not (pid := os.fork()):
        count()
elif mode == "owner_exited":
    # A new thread can be given the id of one that has exited, and would then own its locks.
    taken = threading.Event()
    start(lambda: taken.wait() and count())
    start(stock_lock.acquire).join()
    taken.set()
else:
    start({"self": audit, "pipe": export}[mode])
if mode != "owner_exited":
    start(beat)
with socket.create_server(("127.0.0.1", 0)) as server:
    print(pid, flush=True)
    server.accept()
