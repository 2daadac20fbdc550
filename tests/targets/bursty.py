"""Works for 3 ms and sleeps for 3 ms, in turns. `early` takes 30% of the work, and `late` 70%.

They go by the CPU clock, because the same work takes longer just after a sleep.
"""

import time


def early(until):
    while time.thread_time() < until:
        pass


def late(until):
    while time.thread_time() < until:
        pass


def nap():
    time.sleep(0.003)


print("ready", flush=True)
while True:
    began = time.thread_time()
    early(began + 0.0009)
    late(began + 0.003)
    nap()
