"""Waits for a busy Python child and a `sleep`. Prints their pids. SIGUSR1 starts another busy child."""

import os
import signal
import subprocess
import time


def child_work():
    while True:
        pass


def late_work():
    while True:
        pass


other = subprocess.Popen(["sleep", "600"])
child = os.fork() or child_work()
signal.signal(signal.SIGUSR1, lambda *_: os.fork() or late_work())
print(child, other.pid, flush=True)
time.sleep(600)
