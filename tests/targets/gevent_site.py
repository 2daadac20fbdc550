"""The routes of async_site.py, for gunicorn's gevent worker."""

import os
import socket
import threading
import time

from gevent import lock, monkey

upstream = int(os.environ["UPSTREAM_PORT"])
few_at_once, first, second = lock.BoundedSemaphore(2), threading.Lock(), threading.Lock()
real_sleep, RealSocket = monkey.get_original("time", "sleep"), monkey.get_original("socket", "socket")


def healthy():
    sum(range(20_000))
    with few_at_once:
        pass
    time.sleep(0.001)


def ask_upstream():
    with socket.create_connection(("127.0.0.1", upstream)) as connection:
        connection.recv(1)


def fetch_price():
    with few_at_once:
        ask_upstream()


def debit():
    with first:
        time.sleep(0.2)
        with second:
            pass


def credit():
    with second:
        time.sleep(0.2)
        with first:
            pass


def read_blocking():
    with RealSocket() as connection:
        connection.connect(("127.0.0.1", upstream))
        connection.recv(1)


def sleep_blocking():
    real_sleep(600)


def nap_blocking():
    real_sleep(0.02)


def crunch():
    until = time.thread_time() + 0.3
    while time.thread_time() < until:
        pass


def app(environ, start_response):
    globals()[environ["PATH_INFO"][1:]]()
    start_response("200 OK", [("Content-Length", "0")])
    return []
