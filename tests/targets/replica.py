"""One of a service's equal workers: `replica.py [slowed | extra | waits | stuck | paced]`.

It spends 20% of its time in `parse`, 50% in `price` and 30% in `render`. `slowed` makes `parse` four times
as costly, and `extra` adds `recompute_cache`, for half of the time. `paced` sleeps between requests.
`waits` stays in `all_reduce`, and `stuck` in `load_batch`.
"""

import sys
import threading
import time


def parse(cost):
    for _ in range(20_000 * cost):
        pass


def price():
    for _ in range(50_000):
        pass


def render():
    for _ in range(30_000):
        pass


def recompute_cache():
    for _ in range(100_000):
        pass


def all_reduce():
    threading.Event().wait()


def load_batch():
    time.sleep(3600)


def handle(options):
    if "stuck" in options:
        load_batch()
    if "waits" in options:
        all_reduce()
    parse(4 if "slowed" in options else 1)
    price()
    render()
    if "extra" in options:
        recompute_cache()
    if "paced" in options:
        time.sleep(0.002)


print("ready", flush=True)
while True:
    handle(sys.argv[1:])
