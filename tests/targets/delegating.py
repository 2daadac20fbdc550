"""Is busy, and so are a program that it started, a series of brief ones, and a thread without Python."""

import ctypes
import subprocess
import threading

COUNT = "i=0; while [ $i -lt 3000 ]; do i=$((i+1)); done"


def run_brief_children():
    while True:
        subprocess.run(["sh", "-c", COUNT], check=True)


libc = ctypes.CDLL(None)
lock, thread = ctypes.c_int(), ctypes.c_ulong()
libc.pthread_spin_init(ctypes.byref(lock), 0)
libc.pthread_spin_lock(ctypes.byref(lock))
libc.pthread_create(ctypes.byref(thread), None, libc.pthread_spin_lock, ctypes.byref(lock))
busy = subprocess.Popen(["sh", "-c", "while :; do :; done", "private-job"])
print(busy.pid, flush=True)
threading.Thread(target=run_brief_children, daemon=True).start()
while True:
    pass
