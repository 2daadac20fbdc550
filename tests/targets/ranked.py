"""One rank of a job that has stopped, or is only slow, in the way that its first argument names."""

import multiprocessing
import sys
import threading
import time


def all_reduce():
    threading.Event().wait()


def barrier():
    threading.Event().wait()


def read_shard():
    print("ready", flush=True)
    time.sleep(3600)


def load(batches):
    batches.put(read_shard())


def next_batch():
    context = multiprocessing.get_context("fork")
    batches = context.Queue()
    context.Process(target=load, args=(batches,)).start()
    return batches.get()


def multiply():
    for _number in range(10**15): pass  # fmt: skip  # noqa: E701


def download():
    any(map(time.sleep, [0.01] * 100_000))


def train(mode):
    if mode == "loader":
        next_batch()
    print("ready", flush=True)
    {"waits": all_reduce, "barrier": barrier, "computes": multiply, "downloads": download}[mode]()


train(sys.argv[1])
