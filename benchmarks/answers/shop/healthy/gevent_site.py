# mypy: ignore-errors
"""A Flask site for gunicorn's gevent workers, which patch the standard library."""

import os
import threading
import time

import gevent
import urllib3
from flask import Flask, request
from gevent.lock import BoundedSemaphore
from gevent.pool import Pool
from gevent.queue import Queue
from shop import ready
from shop.healthy import cheapest, encode, etag

app = Flask(__name__)
suppliers = urllib3.PoolManager(maxsize=8, block=True)
pool, events = Pool(10), Queue(1000)
stock_lock, ledger_lock, gateway_slots = threading.Lock(), threading.RLock(), BoundedSemaphore(5)


def ask_supplier(seconds: float) -> bytes:
    return suppliers.request("GET", f"{os.environ['UPSTREAM']}{seconds}", timeout=5).data


def fetch_price(_: int) -> None:
    time.sleep(0.004)


def price_basket() -> None:
    pool.map(fetch_price, range(20))


def move_stock() -> None:
    with stock_lock:
        time.sleep(0.001)
        with ledger_lock:
            time.sleep(0.001)


def reserve() -> None:
    gevent.joinall([gevent.spawn(move_stock) for _ in range(4)], raise_error=True)


def pay() -> None:
    with gateway_slots:
        ask_supplier(0.1)


def print_label() -> None:
    gevent.get_hub().threadpool.apply(os.stat, ("/",))


STEPS = price_basket, reserve, pay, print_label, pay


@app.get("/gevent")
def serve() -> tuple:
    number = int(request.args["n"])
    STEPS[number % len(STEPS)]()
    events.put(number)
    body = encode(cheapest(20))
    return body, {"ETag": etag(body)}


def write_events() -> None:
    for _ in events:
        time.sleep(0.001)


def refresh_prices() -> None:
    while True:
        time.sleep(2)
        ask_supplier(0.01)


BACKGROUND = gevent.spawn(write_events), gevent.spawn(refresh_prices)
ready(os.getpid())
