"""Is stuck, in the way that its first argument names, until it is released. Then it carries on."""

import ctypes
import mmap
import os
import signal
import sys
import threading
import time


def holding_the_gil():
    # PyDLL keeps the GIL, and unlike Python it doesn't repeat a call that was interrupted.
    assert ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1) == 1


def in_a_c_loop():
    # Spins in the C library on a lock, which is in a file so that the test can release it.
    with open(sys.argv[2], "r+b") as file:
        lock = ctypes.c_int.from_buffer(mmap.mmap(file.fileno(), 4))
    libc = ctypes.PyDLL(None)
    libc.pthread_spin_init(ctypes.byref(lock), 1)
    print(lock.value, flush=True)
    for _ in range(2):
        libc.pthread_spin_lock(ctypes.byref(lock))


def holding_the_loaders_lock():
    # The library's constructor prints a line, and waits for a byte.
    threads = [
        threading.Thread(target=ctypes.CDLL(None).dlopen, args=(sys.argv[2].encode(), 2)) for _ in "ab"
    ]
    # The second would hang if the lock had been left held.
    for thread in threads:
        thread.start()
        thread.join()


def asleep():
    os.read(0, 1)


signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"signalled\n"))
print(os.getpid(), flush=True)
globals()[sys.argv[1]]()
print("woke", len([bytearray(1000) for _ in range(1000)]), flush=True)
time.sleep(600)
