"""Spins in a function, file and thread that are all named by the first argument. Needs Python 3.11."""

import sys
import threading


def spin(password):
    print("ready", flush=True)
    while True:
        pass


name = sys.argv[1]
spin.__code__ = spin.__code__.replace(co_name=name, co_qualname=name, co_filename=f"/app/{name}.py")
threading.current_thread().name = name
spin("hunter2")
