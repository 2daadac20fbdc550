"""Two methods with one name leak, one of them three times as much."""

import functools
import time

KEPT = []


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


class Cache:
    @logged
    def add(self):
        KEPT.append(bytearray(300_000))


class Audit:
    @staticmethod
    def add():
        (lambda: KEPT.append(bytearray(100_000)))()


print("ready", flush=True)
while True:
    Cache().add()
    Audit.add()
    time.sleep(0.02)
    del KEPT[:-500]
