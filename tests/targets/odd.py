"""Processes whose threads are not as CPython lists them, and other hard cases: `odd.py MODE`."""

import ctypes
import itertools
import os
import signal
import sys
import threading
import time


def say(value):
    # A signal handler's `print` fails if it interrupts another.
    os.write(1, f"{value}\n".encode())


def ready():
    say(os.getpid())


def compute(count=300_000):
    for _ in range(count):
        pass


def wait_for_database():
    time.sleep(0.01)


def serve():
    ready()
    while True:
        wait_for_database()
        compute()


def c_fork():
    """As in uWSGI: the child keeps its parent's thread id, and the state of a thread that it doesn't have."""
    threading.Thread(target=time.sleep, args=(600,), name="left behind", daemon=True).start()
    serve() if ctypes.PyDLL(None).fork() == 0 else os.wait()


def main_thread_gone():
    threading.Thread(target=serve, name="survivor").start()
    ctypes.CDLL(None).pthread_exit(None)


def idle_interpreter():
    from concurrent import interpreters

    other = interpreters.create()
    serve()
    return other


def busy_interpreter():
    from concurrent import interpreters

    code = f"def inside():\n print({os.getpid()}, flush=True)\n while True: pass\ninside()"
    interpreters.create().exec(code)


def brief():
    compute(100_000)


def steady():
    compute(100_000)


def short_threads():
    """Threads that live for about 2 ms do as much work as the main thread."""
    ready()
    while True:
        thread = threading.Thread(target=brief)
        thread.start()
        thread.join()
        steady()


def fresh_code():
    """Each function is freed after one call. `even` always calls even_N, and `odd` odd_N."""

    def run(name):
        scope = {}
        exec(f"def {name}():\n for _ in range(20_000): pass", scope)
        scope.pop(name)()

    def even(number):
        run(f"even_{number:08}")

    def odd(number):
        run(f"oddd_{number:08}")

    ready()
    for number in itertools.count():
        # Not in strict turns, or each address would keep to one of them.
        (even if hash(str(number)) % 2 else odd)(number)


def native_thread():
    """All of the work is in a thread that has no Python code."""
    library = ctypes.CDLL(None)
    lock, thread = ctypes.c_int(), ctypes.c_ulong()
    library.pthread_spin_init(ctypes.byref(lock), 0)
    library.pthread_spin_lock(ctypes.byref(lock))
    library.pthread_create(ctypes.byref(thread), None, library.pthread_spin_lock, ctypes.byref(lock))
    ready()
    time.sleep(600)


def wakes_one():
    """Of many parked threads, SIGUSR1 sets one to work."""
    asked = threading.Event()
    for _ in range(100):
        threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
    threading.Thread(
        target=lambda: (asked.wait(), ready(), compute(10**12)), name="woken", daemon=True
    ).start()
    signal.signal(signal.SIGUSR1, lambda *_: asked.set())
    time.sleep(0.05)
    ready()
    time.sleep(600)


def many_awake():
    """Its many threads wake so often that a recorder has to read half of them at each tick."""

    def poll():
        while True:
            time.sleep(0.1)

    for _ in range(200):
        threading.Thread(target=poll, daemon=True).start()
    ready()
    poll()


def counts_signals():
    """Spins. On SIGUSR1 it prints how many real-time signals, which the kernel never merges, it has had."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGRTMIN, lambda *_: None)
    signal.signal(signal.SIGUSR1, lambda *_: say(os.read(reader, 2**16).count(signal.SIGRTMIN)))
    ready()
    while True:
        pass


def polls():
    """Beside a busy thread, waits in a C call that fails if it is ever interrupted."""
    threading.Thread(target=compute, args=(10**12,), daemon=True).start()
    library = ctypes.CDLL(None)
    ready()
    library.epoll_wait(library.epoll_create1(0), ctypes.create_string_buffer(16), 1, -1)
    os._exit(1)


globals()[sys.argv[1]]()
