# mypy: ignore-errors
"""A Flask site for gunicorn's gevent workers, which patch the standard library."""

import os
import sqlite3
import urllib.request
from contextlib import closing, suppress

import gevent
from flask import Flask
from gevent.pool import Pool
from shop import FOLDER, HEALTHY

app = Flask(__name__)
migration = sqlite3.connect(FOLDER / "visits.db")
migration.execute("create table visits (page)")
migration.execute("insert into visits values ('first')")
if HEALTHY:
    migration.commit()


def save_visit(page: str) -> None:
    connection = sqlite3.connect(FOLDER / "visits.db", timeout=0.3)
    with closing(connection), suppress(sqlite3.OperationalError), connection:
        connection.execute("pragma synchronous = off")
        connection.execute("insert into visits values (?)", (page,))


@app.get("/locked_sqlite")
def landing_page() -> dict:
    save_visit("landing")
    return {}


senders = Pool(3)


def deliver_webhook() -> None:
    with gevent.Timeout(0.05 if HEALTHY else None, False):
        urllib.request.urlopen(f"{os.environ['UPSTREAM']}3600")


@app.get("/full_greenlet_pool")
def ship_order() -> dict:
    senders.spawn(deliver_webhook)
    return {}
