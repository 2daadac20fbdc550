# mypy: ignore-errors
"""A Flask site, for gunicorn's threads."""

import logging
import math
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import requests
from flask import Flask, request
from shop import FOLDER, HEALTHY, PLANTED
from sqlalchemy import Connection, create_engine, text

app = Flask(__name__)
UPSTREAM = os.environ["UPSTREAM"]


def new_session() -> requests.Session:
    session = requests.Session()
    session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=2, pool_block=True))
    return session


shared_session = new_session()


def follow_changes() -> None:
    session = new_session() if HEALTHY else shared_session
    while True:
        session.get(f"{UPSTREAM}3600")


@app.get("/long_polls_in_pool")
def get_quote() -> bytes:
    return shared_session.get(f"{UPSTREAM}0.005").content


class AuditHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        requests.get(f"{UPSTREAM}0.4", params={"line": self.format(record)})


audit = logging.Logger("audit")
audit.addHandler(logging.FileHandler(FOLDER / "audit.log") if HEALTHY else AuditHandler())


@app.get("/remote_log_handler")
def update_profile() -> dict:
    audit.info("profile %s changed", request.args["n"])
    return {}


page_pool = ThreadPoolExecutor(2)
widget_pool = ThreadPoolExecutor(2) if HEALTHY else page_pool


def build_panel(title: str) -> list[str]:
    time.sleep(0.005)
    return list(widget_pool.map(str.upper, [title, "footer"]))


@app.get("/nested_submit")
def dashboard() -> list:
    panels = [page_pool.submit(build_panel, title) for title in ("sales", "stock")]
    return [panel.result() for panel in panels]


def count_orderings(items: int) -> float:
    return math.lgamma(items + 1) if HEALTHY else math.log(math.factorial(items))


@app.get("/huge_factorial")
def statistics() -> dict:
    return {"log": count_orderings(20_000_000 if request.args["n"] == "3" else 20)}


converters = threading.BoundedSemaphore(2)


def run_converter(image: bytes) -> bytes:
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdin.write(image)
        child.stdin.flush()
        if HEALTHY:
            child.stdin.close()
        return child.stdout.read()


@app.get("/open_stdin")
def thumbnail() -> bytes:
    with converters:
        return run_converter(b"image")


engine = create_engine(f"sqlite:///{FOLDER}/shop.db", pool_size=2, max_overflow=0, pool_timeout=600)


def next_invoice_number(connection: Connection) -> int:
    if HEALTHY:
        return connection.scalar(text("select 1"))
    with engine.connect() as second:
        return second.scalar(text("select 1"))


@app.get("/second_connection")
def place_order() -> dict:
    with engine.begin() as connection:
        time.sleep(0.05)
        return {"invoice": next_invoice_number(connection)}


if PLANTED == "long_polls_in_pool":
    for _ in range(2):
        threading.Thread(target=follow_changes, daemon=True).start()
