"""Works for about 3 ms and sleeps for 3 ms, in turns. `early` takes 30% of the work, and `late` 70%."""

import time


def early():
    for _ in range(45_000):
        pass


def late():
    for _ in range(105_000):
        pass


def nap():
    time.sleep(0.003)


print("ready", flush=True)
while True:
    early()
    late()
    nap()
