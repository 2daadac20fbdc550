"""Has a thread for each function named in its arguments. All wake often. Only `stuck_*` get nowhere."""

import os
import queue
import select
import selectors
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

ready = threading.Barrier(len(sys.argv))


def connect():
    import psycopg

    connection = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
    ready.wait()
    return connection


def stuck_in_a_statement():
    connect().execute("select pg_sleep(600)")


def runs_statements(seconds=0.1):
    connection = connect()
    while True:
        connection.execute("select pg_sleep(%s)", [seconds])


def runs_statements_in_step_with_the_timer():
    runs_statements(0.097)


def runs_longer_statements():
    runs_statements(0.5)


def feed(send):
    """A little faster than the timer."""

    def run():
        while True:
            time.sleep(0.07)
            send(b"x")

    threading.Thread(target=run, daemon=True).start()


def select_from(is_fed):
    ours, theirs = socket.socketpair()
    if is_fed:
        feed(theirs.send)
    ready.wait()
    while True:
        if select.select([ours], [], [], 0.1)[0]:
            ours.recv(100)


def stuck_in_select():
    select_from(is_fed=False)


def receives():
    select_from(is_fed=True)


def get_from(is_fed):
    jobs = queue.Queue()
    if is_fed:
        feed(jobs.put)
    ready.wait()
    while True:
        with suppress(queue.Empty):
            jobs.get(timeout=0.1)


def stuck_on_a_queue():
    get_from(is_fed=False)


def takes_jobs():
    get_from(is_fed=True)


def stuck_in_epoll():
    with selectors.EpollSelector() as selector:
        selector.register(os.pipe()[0], selectors.EVENT_READ)
        ready.wait()
        while True:
            selector.select(0.1)


def stuck_on_a_child():
    child = subprocess.Popen(["sleep", "600"])
    with suppress(subprocess.TimeoutExpired):
        child.wait(0.1)
    ready.wait()
    child.wait(600)


def writes_between_sleeps():
    with open(os.devnull, "wb", buffering=0) as file:
        ready.wait()
        while True:
            time.sleep(0.1)
            file.write(b"x")


def computes():
    ready.wait()
    while True:
        pass


for name in sys.argv[1:]:
    threading.Thread(target=globals()[name], name=name).start()
ready.wait()
print("ready", flush=True)
