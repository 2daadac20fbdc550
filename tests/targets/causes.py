"""Programs whose slowness or hang has one known cause: `causes.py CASE [healthy]`.

A healthy twin runs the same functions, but its waits end.
"""

import asyncio
import importlib
import multiprocessing
import os
import re
import sqlite3
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

HEALTHY = "healthy" in sys.argv
LONG = 0.01 if HEALTHY else 600
guard = threading.RLock()


def ready():
    print("ready", flush=True)


def forever(function, *arguments, count=1, name=None):
    def repeat():
        while True:
            function(*arguments)
            time.sleep(0.02)

    for _ in range(count):
        threading.Thread(target=repeat, name=name, daemon=True).start()


def rest():
    time.sleep(0.2)
    ready()
    threading.Event().wait()


def settle_payment():
    receipt = Future()
    if HEALTHY:
        threading.Timer(LONG, receipt.set_result, ["paid"]).start()
    receipt.result()


def futures():
    forever(settle_payment, count=4)
    rest()


def resize_all(pool):
    pool.submit(time.sleep, 0.01).result()


def nested_jobs():
    pool = ThreadPoolExecutor(2)
    inner = ThreadPoolExecutor(2) if HEALTHY else pool
    both = threading.Barrier(2)
    forever(lambda: pool.submit(lambda: (both.wait(), resize_all(inner))).result(), count=2)
    rest()


def record_visit():
    with plain:
        time.sleep(0.001 if HEALTHY else 0.1)


def check_address(text):
    re.match(r"([a-z]+)*@", text)


def gil():
    global plain
    plain = threading.Lock()
    forever(record_visit, count=3)
    time.sleep(0.1)
    ready()
    forever(check_address, "a" * (8 if HEALTHY else 80), name="checker")
    threading.Event().wait()


def send_rows(rows):
    rows.put(bytes(500_000))


def collect_rows(context):
    rows = context.Queue()
    child = context.Process(target=send_rows, args=(rows,))
    child.start()
    if HEALTHY:
        rows.get()
    time.sleep(0.5)
    ready()
    child.join(600)


def pipe():
    collect_rows(multiprocessing.get_context("forkserver"))
    threading.Event().wait()


def load_codec(name):
    with guard:
        importlib.import_module(name)


def imports():
    folder = Path(os.environ["FOLDER"])
    name = f"codec_{os.getpid()}"
    (folder / f"{name}.py").write_text(
        "import __main__ as m\nm.began.set()\nm.taken.wait()\nm.load_codec('json')\n"
    )
    sys.path.append(str(folder))
    global began, taken
    began, taken = threading.Event(), threading.Event()

    def wants_it():
        began.wait()
        with threading.Lock() if HEALTHY else guard:
            taken.set()
            load_codec("json" if HEALTHY else name)

    forever(importlib.import_module, name, name="importer")
    forever(wants_it, name="user")
    rest()


async def quote():
    await asyncio.sleep(LONG)


async def best_quote():
    while True:
        for each in asyncio.as_completed([quote(), quote()]):
            await each


def run_tasks(*coroutines):
    async def run():
        asyncio.get_running_loop().call_later(0.3, ready)
        await asyncio.gather(*coroutines)

    asyncio.run(run())


def children():
    run_tasks(*(best_quote() for _ in range(6)))


async def monthly_report(engine):
    while True:
        async with engine.connect():
            await asyncio.sleep(LONG)
        await asyncio.sleep(0.02)


async def health_check(engine):
    while True:
        await asyncio.sleep(0.1)
        async with engine.connect():
            pass


def connections():
    from sqlalchemy.ext.asyncio import create_async_engine

    url = f"sqlite+aiosqlite:///{os.environ['FOLDER']}/db"
    engine = create_async_engine(url, pool_size=10 if HEALTHY else 2, max_overflow=0)
    run_tasks(*(monthly_report(engine) for _ in range(2)), *(health_check(engine) for _ in range(6)))


def render_invoice():
    time.sleep(LONG)


async def get_invoice():
    import anyio.to_thread

    anyio.to_thread.current_default_thread_limiter().total_tokens = 10 if HEALTHY else 2
    while True:
        await anyio.to_thread.run_sync(render_invoice)
        await asyncio.sleep(0.02)


def threads():
    run_tasks(*(get_invoice() for _ in range(8)))


class Deaf(asyncio.Future):
    def cancel(self, msg=None):
        return HEALTHY and super().cancel(msg)


async def tail_log():
    await Deaf()


async def stop_tailing():
    import anyio

    while True:
        async with anyio.create_task_group() as group:
            group.start_soon(tail_log)
            await anyio.sleep(0.05)
            group.cancel_scope.cancel()


def spinning():
    run_tasks(stop_tailing())


def reserve_seat(connection, seat):
    connection.execute("select pg_advisory_lock(%s), pg_sleep(0.01)", [seat])


def database():
    import psycopg

    first, second = (psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) for _ in range(2))
    reserve_seat(first, os.getpid())
    ready()
    while True:
        reserve_seat(first if HEALTHY else second, os.getpid())


async def await_config():
    while True:
        await asyncio.sleep(0.01 if HEALTHY else 0)


def polling_task():
    run_tasks(await_config())


def add_entry(ledger):
    ledger.execute("insert into entries values (1)")


def sqlite():
    path = f"{os.environ['FOLDER']}/ledger{os.getpid()}"
    first, second = (sqlite3.connect(path, timeout=600) for _ in range(2))
    first.execute("create table entries (amount)")
    add_entry(first)
    # By then SQLite's pauses have grown to their full length.
    threading.Timer(0.4, ready).start()
    while True:
        add_entry(first if HEALTHY else second)
        time.sleep(0.05)


def stopped():
    """The test stops it."""
    forever(time.sleep, 0.01)
    rest()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
