# mypy: ignore-errors
"""A Flask site for gunicorn's threads."""

import logging
import os
import queue
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import requests
from flask import Flask, request
from shop import FOLDER, ready
from shop.healthy import cheapest, encode, etag
from sqlalchemy import create_engine, text

app = Flask(__name__)
logging.basicConfig(filename=FOLDER / "requests.log", level=logging.INFO)
engine = create_engine(f"sqlite:///{FOLDER}/shop.db", pool_size=5, max_overflow=0)
session = requests.Session()
session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=8, pool_block=True))
executor = ThreadPoolExecutor(8)
events = queue.Queue(1000)
stock_lock, ledger_lock, gateway_slots = threading.Lock(), threading.RLock(), threading.Semaphore(5)
stopping = threading.Event()


def ask_supplier(seconds: float) -> bytes:
    return session.get(f"{os.environ['UPSTREAM']}{seconds}", timeout=5).content


def browse() -> None:
    with engine.connect() as connection:
        connection.execute(text("select count(*) from sqlite_master")).all()
        # SQLite has no round trip to a server.
        time.sleep(0.005)


def compare() -> None:
    for offer in as_completed([executor.submit(ask_supplier, seconds) for seconds in (0.01, 0.1)]):
        offer.result()


def reserve() -> None:
    with stock_lock, ledger_lock:
        time.sleep(0.002)


def pay() -> None:
    with gateway_slots:
        executor.submit(ask_supplier, 0.1).result()


def print_label() -> None:
    subprocess.run(["sleep", "0.01"], check=True, capture_output=True)


STEPS = browse, compare, reserve, pay, browse, reserve, print_label


@app.get("/threaded")
def serve() -> tuple:
    number = int(request.args["n"])
    STEPS[number % len(STEPS)]()
    events.put(number)
    body = encode(cheapest(20))
    return body, {"ETag": etag(body)}


def write_events() -> None:
    while True:
        logging.info("served %s", events.get())
        events.task_done()


def refresh_prices() -> None:
    while not stopping.wait(2):
        ask_supplier(0.01)


def send_heartbeats() -> None:
    while True:
        time.sleep(5)
        logging.info("alive")


for background in (write_events, refresh_prices, send_heartbeats):
    threading.Thread(target=background, daemon=True).start()
ready(os.getpid())
