# mypy: ignore-errors
"""Celery tasks on Redis. Run as a module, it sends the planted task at a steady rate."""

import os
import subprocess
import sys
import threading
import time

from celery import Celery, signals
from shop import HEALTHY, PLANTED, every, ready

app = Celery("shop", broker=os.environ["BROKER"])
EMAILS = [f"user{number % 2500}@example.com" for number in range(5000)]


def drop_duplicates(emails: list[str]) -> list[str]:
    if HEALTHY:
        return list(dict.fromkeys(emails))
    unique = []
    for email in emails:
        if email not in unique:
            unique.append(email)
    return unique


@app.task(name="quadratic_task")
def quadratic_task() -> int:
    ready("task")
    return len(drop_duplicates(EMAILS))


def export_report() -> bytes:
    child = subprocess.Popen([sys.executable, "-S", "-c", "print('row,' * 100_000)"], stdout=subprocess.PIPE)
    if not HEALTHY:
        child.wait()
    return child.communicate()[0]


@app.task(name="full_pipe")
def full_pipe() -> int:
    ready("task")
    return len(export_report())


METRICS: list[str] = []
metrics_lock = threading.Lock()


def send_metrics() -> None:
    while True:
        with metrics_lock:
            time.sleep(1)
            METRICS.clear()
        time.sleep(0.001)


@signals.worker_init.connect
def start_metrics(**_: object) -> None:
    if PLANTED == "lock_at_fork":
        threading.Thread(target=send_metrics, daemon=True).start()


@signals.worker_process_init.connect
def reset_metrics(**_: object) -> None:
    if HEALTHY:
        globals()["metrics_lock"] = threading.Lock()


def record_metric(name: str) -> None:
    with metrics_lock:
        METRICS.append(name)


@app.task(name="lock_at_fork")
def lock_at_fork() -> None:
    ready("task")
    record_metric("tasks")


if __name__ == "__main__":
    every(0.2, lambda: app.send_task(PLANTED))
