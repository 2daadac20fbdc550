"""Waits in `nap` and does nothing else. Prints its pid as it sees it."""

import os
import time


def nap():
    time.sleep(600)


print(os.getpid(), flush=True)
nap()
