"""Threads whose stacks hardly ever repeat: `random_stacks.py THREADS DEPTH`.

They mostly sleep, so that each tick finds every thread in a new stack. After SIGUSR1, each spends a tenth
of its time in `late_leaf`, always under the same callers.
"""

import random
import signal
import sys
import threading
import time

thread_count, depth = map(int, sys.argv[1:3])
is_late = threading.Event()
steps = []


def nap():
    time.sleep(0.003)


for number in range(40):
    exec(f"def step_{number}(left): random.choice(steps)(left - 1) if left else nap()")
    steps.append(globals()[f"step_{number}"])


def late_leaf():
    nap()


def late_caller():
    late_leaf()


def wander():
    while True:
        if is_late.is_set() and random.random() < 0.1:
            late_caller()
        else:
            random.choice(steps)(depth)


signal.signal(signal.SIGUSR1, lambda *_: is_late.set())
for _ in range(thread_count):
    threading.Thread(target=wander, daemon=True).start()
print("ready", flush=True)
while True:
    time.sleep(3600)
