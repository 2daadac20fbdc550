"""Waits for work, and runs the function that each line of its input names. It prints a line after each."""

import asyncio
import os
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

HELD = []
LOCK = threading.Lock()


def burn(seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        pass


def spike():
    burn(2)


def later_work():
    burn(1)


def spin():
    burn(3600)


def grow():
    while True:
        HELD.append(b"x" * 2**20)
        time.sleep(0.02)


def crash():
    time.sleep(0.5)
    os._exit(3)


def report():
    time.sleep(0.05)


def serve():
    while True:
        report()


def segfault():
    for _ in range(30):
        report()
    os.kill(os.getpid(), 11)


def leave():
    os._exit(0)


def read_shard():
    time.sleep(3600)


def load_batch():
    read_shard()


def take_lock():
    with LOCK:
        pass


def lock_up():
    LOCK.acquire()
    threading.Thread(target=take_lock, name="updater", daemon=True).start()


def take_job():
    time.sleep(0.5)
    threading.current_thread().name = "job 7"
    read_shard()


def start_worker():
    threading.Thread(target=take_job, name="worker", daemon=True).start()


async def checkout():
    time.sleep(3600)


def block_loop():
    asyncio.run(checkout())


def consume(jobs):
    while True:
        jobs.get()


def flush_now_and_then():
    while True:
        time.sleep(60)


def start_idle_threads():
    pool = ThreadPoolExecutor(3)
    HELD.extend([pool, *pool.map(time.sleep, [0.05] * 3)])
    threads = [(consume, queue.Queue()), (consume, queue.SimpleQueue()), (flush_now_and_then,)]
    for function, *arguments in [*threads, (asyncio.new_event_loop().run_forever,)]:
        threading.Thread(target=function, args=arguments, daemon=True).start()


print("ready", flush=True)
for line in sys.stdin:
    globals()[line.strip()]()
    print("done", flush=True)
