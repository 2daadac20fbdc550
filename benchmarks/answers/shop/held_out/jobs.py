# mypy: ignore-errors
"""Batch jobs on the standard library."""

import difflib
import importlib
import os
import queue
import signal
import sqlite3
import subprocess
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import cache

from shop import FOLDER, HEALTHY, PLANTED, every, ready

TITLES = [f"blue cotton shirt, size {number}" for number in range(120)]


def find_similar(title: str) -> list[str]:
    return difflib.get_close_matches(title, TITLES)


cached_similar = cache(find_similar)


def recommend(title: str) -> list[str]:
    return (cached_similar if HEALTHY else find_similar)(title)


@cache
def workers() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1)


def work_in_children() -> None:
    list(workers().map(recommend, TITLES[:40], chunksize=20))


def run_migration() -> list[bytes]:
    argv = ["sh", "-c", "seq 30000 >&2; echo migrated"]
    errors = subprocess.STDOUT if HEALTHY else subprocess.PIPE
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=errors) as child:
        return child.stdout.readlines()


def unread_stderr() -> None:
    run_migration()


rows = queue.Queue()


def load_rows() -> None:
    while True:
        row = rows.get()
        if row.startswith("#") and not HEALTHY:
            continue
        rows.task_done()


def import_file(lines: list[str]) -> None:
    for line in lines:
        rows.put(line)
    rows.join()


def missed_task_done() -> None:
    import_file(["# name, price", "shirt, 20"])


totals_lock = threading.RLock() if HEALTHY else threading.Lock()
TOTALS = {"batches": 0}


def report_progress(*_: object) -> None:
    with totals_lock:
        print(TOTALS)


def lock_in_signal_handler() -> None:
    signal.signal(signal.SIGUSR1, report_progress)
    with totals_lock:
        TOTALS["batches"] += 1
        # As if an operator had asked for progress at this moment.
        signal.raise_signal(signal.SIGUSR1)


def thread_at_import() -> None:
    importlib.import_module("shop.held_out.tax_tables")


@cache
def ledger(user: str) -> sqlite3.Connection:
    return sqlite3.connect(FOLDER / "ledger.db", timeout=600)


def post_entry() -> None:
    with ledger("poster") as connection:
        connection.execute("insert into entries values (2)")


def uncommitted_write() -> None:
    """SQLite retries ten times a second while it waits."""
    setup = ledger("setup")
    setup.execute("create table if not exists entries (amount)")
    setup.execute("insert into entries values (1)")
    if HEALTHY:
        setup.commit()
    post_entry()


def suspended_child() -> None:
    """The child stops as it would on Ctrl-Z, or when it reads the terminal from the background."""
    if not (pid := os.fork()):
        if not HEALTHY:
            signal.raise_signal(signal.SIGSTOP)
        os._exit(0)
    os.waitpid(pid, 0)


if __name__ == "__main__":
    if PLANTED == "missed_task_done":
        threading.Thread(target=load_rows, daemon=True).start()
    ready()
    every(0.25, globals()[PLANTED])
