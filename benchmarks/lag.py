"""What `watch_lag` costs an application.

Run `python benchmarks/lag.py`. It prints a Markdown table, and exits with 1 if a goal is missed.
"""

import importlib
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from fleetprof_workers.probe.linux import procfs

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
processes = importlib.import_module("support.processes")
services = importlib.import_module("support.service")

SECONDS = 30
SETTLE_SECONDS = 5
# An idle loop is the costly case: each of the watcher's timers wakes it.
APPLICATION = """
import asyncio, contextlib, sys, uvloop, fleetprof
async def main(on_lag):
    async with fleetprof.watch_lag(on_lag) if on_lag else contextlib.nullcontext():
        print("ready", flush=True)
        await asyncio.sleep(3600)
(uvloop.run if sys.argv[1] == "uvloop" else asyncio.run)(main(float(sys.argv[2])))
"""
LOOPS = ("asyncio", "uvloop")
THRESHOLDS = (0.25, 0.1)


class Row(NamedTuple):
    what: str
    value: float
    unit: str
    goal: float | None = None


def cpu_shares(pids: list[int]) -> dict[int, float]:
    """Measures all processes over the same period, so that noise affects them equally."""
    began, before = time.monotonic(), {pid: procfs.cpu_seconds(pid) or 0.0 for pid in pids}
    time.sleep(SECONDS)
    elapsed = time.monotonic() - began
    return {pid: 100 * ((procfs.cpu_seconds(pid) or 0.0) - used) / elapsed for pid, used in before.items()}


def mebibytes(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 2**20


def measure(service: Any) -> Iterator[Row]:
    applications = {}
    for loop in LOOPS:
        for on_lag in (0, *THRESHOLDS):
            argv = [sys.executable, "-c", APPLICATION, loop, on_lag]
            started = service.processes.start(
                argv, env=service.environment, stdout=subprocess.PIPE, bufsize=0
            )
            processes.read_line(started)
            applications[loop, on_lag] = started.pid
    time.sleep(SETTLE_SECONDS)
    shares = cpu_shares(list(applications.values()))
    for (loop, on_lag), pid in applications.items():
        if on_lag:
            added = shares[pid] - shares[applications[loop, 0]]
            yield Row(f"`watch_lag({on_lag})` on {loop}, over no watcher", added, "% of a core", 0.5)
    added = mebibytes(applications["asyncio", 0.25]) - mebibytes(applications["asyncio", 0])
    yield Row("`watch_lag`'s memory, where nothing else loads httpx or pydantic", added, "MiB")


def main() -> None:
    with services.Service() as service:
        rows = list(measure(service.start()))
    print("| What | Measured | Goal |\n|---|--:|--:|")
    for row in rows:
        print(f"| {row.what} | {row.value:.2f} {row.unit} | {row.goal or ''} |")
    if missed := [row.what for row in rows if row.goal and row.value > row.goal]:
        sys.exit("Missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
