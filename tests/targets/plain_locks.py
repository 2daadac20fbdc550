"""Threads at plain locks, and threads that stay on one line. Each is named for what it does."""

import threading
import time
import types

shop, depot = (types.SimpleNamespace(lock=threading.Lock()) for _ in range(2))
bare, guard = threading.Lock(), threading.Lock()


def start(name, function, *arguments):
    threading.Thread(target=function, args=arguments, name=name, daemon=True).start()
    time.sleep(0.02)


def use(place):
    for _ in range(1):
        with place.lock:
            time.sleep(600)


def take(lock):
    lock.acquire()
    time.sleep(600)


def wait_for_news():
    with guard:
        threading.Condition(guard).wait()


def count():
    for step in [object() for _ in range(100_000)]:
        time.sleep(step and 0.01)


start("has_shop", use, shop)
start("has_depot", use, depot)
start("wants_shop", use, shop)
start("wants_depot", take, depot.lock)
start("has_bare", take, bare)
start("wants_bare", take, bare)
start("gave_up_guard", wait_for_news)
start("has_guard", take, guard)
start("wants_guard", take, guard)
start("counts", count)
print("ready", flush=True)
time.sleep(600)
