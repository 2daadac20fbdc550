"""Threads that are nearly always inside a system call that a signal or a ptrace stop would cut short.

They keep the COUNTS in a file, as 64-bit integers. preloaded.py runs them.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import select
import socket
import threading
import time

COUNTS = ("writes", "sends", "waits", "looks", "short writes", "short sends", "EINTR", "tracers seen")
PROGRESS = COUNTS[:4]
# A call stays on its core while it fills the buffer, so a stop can find it there, and then has to wait.
BUFFER_BYTES = 2**20
MESSAGE = b"x" * 4 * BUFFER_BYTES
# Python's own wrapper would try again after EINTR.
epoll_wait = ctypes.CDLL(None, use_errno=True).epoll_wait


def fill(count, pipe, connection):
    while True:
        count("short writes", os.write(pipe, MESSAGE) < len(MESSAGE))
        count("writes")
        count("short sends", connection.send(MESSAGE) < len(MESSAGE))
        count("sends")


def drain(descriptors, marker="a local"):
    poller, buffer = select.epoll(), bytearray(BUFFER_BYTES // 16)
    for descriptor in descriptors:
        poller.register(descriptor, select.EPOLLIN)
    while True:
        for descriptor, _ in poller.poll():
            os.readv(descriptor, [buffer])


def work_and_wait(count, milliseconds):
    """It works for so short a time that a stop often arrives just after it has gone to sleep."""
    poller, buffer = select.epoll(), ctypes.create_string_buffer(2 * BUFFER_BYTES)
    while True:
        ctypes.memset(buffer, 1, len(buffer))
        if epoll_wait(poller.fileno(), buffer, 1, milliseconds) < 0:
            count("EINTR", ctypes.get_errno() == errno.EINTR)
        count("waits")


def look_for_tracers(count):
    while True:
        for thread in os.listdir("/proc/self/task"):
            with open(f"/proc/self/task/{thread}/status") as status:
                count("tracers seen", "TracerPid:\t0\n" not in status.read())
        count("looks")
        time.sleep(0.005)


def start(path):
    with open(path, "w+b") as file:
        file.truncate(8 * len(COUNTS))
        counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
    lock = threading.Lock()

    def count(name, more=1):
        with lock:
            counts[COUNTS.index(name)] += more

    pipe_out, pipe_in = os.pipe()
    fcntl.fcntl(pipe_in, fcntl.F_SETPIPE_SZ, BUFFER_BYTES)
    receiver, sender = socket.socketpair()
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
    for target, *arguments in (
        # This one sleeps in a single call for good.
        (work_and_wait, count, -1),
        (work_and_wait, count, 1),
        (fill, count, pipe_in, sender),
        (drain, [pipe_out, receiver.detach()]),
        (look_for_tracers, count),
    ):
        threading.Thread(target=target, args=arguments, daemon=True).start()
    while min(counts[: len(PROGRESS)]) < 2:
        time.sleep(0.005)
