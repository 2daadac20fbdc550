"""Spins in `work`. After SIGUSR1, another thread is in an uninterruptible wait, as on a dead NFS mount.

That thread spawns a child which blocks on the FIFO in the first argument before it can exec.
"""

import ctypes
import os
import signal
import sys
import threading

libc = ctypes.CDLL(None)


def wedge():
    asked.wait()
    actions = ctypes.create_string_buffer(256)
    libc.posix_spawn_file_actions_init(actions)
    libc.posix_spawn_file_actions_addopen(actions, 0, os.fsencode(sys.argv[1]), os.O_RDONLY, 0)
    nothing = (ctypes.c_char_p * 2)(b"true", None)
    libc.posix_spawnp(ctypes.byref(ctypes.c_int()), b"true", actions, None, nothing, None)


def work():
    print("ready", flush=True)
    while True:
        for _ in range(1000):
            pass


asked = threading.Event()
os.mkfifo(sys.argv[1])
signal.signal(signal.SIGUSR1, lambda *_: asked.set())
threading.Thread(target=wedge).start()
work()
