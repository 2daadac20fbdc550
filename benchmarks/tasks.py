"""How long a dump of many tasks takes, from the call to the agent until they are grouped.

    python benchmarks/tasks.py [--python314 PROGRAM]

It prints a Markdown table, and exits with 1 if a figure is outside its limit.
"""

import argparse
import importlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
processes = importlib.import_module("support.processes")
lone_agent = importlib.import_module("support.lone_agent")

OTHER_OBJECTS = 2_000_000
TRIALS = 7
# `python -m asyncio ps` lists no task of task_zoo.py, whose loops are not on the main thread.
ONE_LOOP = """
import asyncio, sys
ballast = [[number] for number in range(int(sys.argv[2]) // 2)]
async def fetch(semaphore):
    async with semaphore:
        pass
async def handle(semaphore):
    await fetch(semaphore)
async def main():
    semaphore = asyncio.Semaphore(0)
    kept = [asyncio.create_task(handle(semaphore)) for _ in range(int(sys.argv[1]))]
    await asyncio.sleep(0.1)
    print("ready", flush=True)
    await asyncio.sleep(600)
asyncio.run(main())
"""
GREENLETS = """
import gevent, gevent.lock, sys
ballast = [[number] for number in range(int(sys.argv[2]) // 2)]
semaphore = gevent.lock.Semaphore(0)
def wait():
    semaphore.acquire()
kept = [gevent.spawn(wait) for _ in range(int(sys.argv[1]))]
gevent.sleep(0.1)
print("ready", flush=True)
gevent.sleep(600)
"""


def median_seconds(*ways: Callable[[], object]) -> list[float]:
    """They alternate, to even out the noise."""
    times: list[list[float]] = [[] for _ in ways]
    for _ in range(TRIALS):
        for way, taken in zip(ways, times, strict=True):
            began = time.perf_counter()
            way()
            taken.append(time.perf_counter() - began)
    return list(map(statistics.median, times))


def measure(agent: Any, argv: list[object], count: int, *baseline: str) -> list[float]:
    """The time of our dump and, if a command is given, that of the command with the pid."""
    with processes.Processes() as started:
        target = started.start([*argv, count, OTHER_OBJECTS], stdout=subprocess.PIPE)
        target.stdout.readline()
        # It is still running for a moment after it has printed.
        time.sleep(0.5)

        def dump() -> None:
            captured = agent.capture("stacks", target.pid)
            if captured.summary.tasks[0].count != count or captured.reply.paused_seconds:
                raise RuntimeError("the dump missed tasks, or paused a quiet target")

        def other() -> None:
            listing = subprocess.run([*baseline, str(target.pid)], check=True, capture_output=True).stdout
            if listing.count(b"\n") < count:
                raise RuntimeError("the baseline missed tasks")

        return median_seconds(dump, other) if baseline else median_seconds(dump)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python314", help="a Python 3.14, to compare with `python -m asyncio ps`")
    options = parser.parse_args()
    zoo, missed = processes.TARGETS / "task_zoo.py", []

    def row(what: str, seconds: float, baseline: str = "", *, limit: float) -> None:
        print(f"| {what} | {seconds:.2f} s | {baseline} |", flush=True)
        missed.extend([what] * (seconds > limit))

    with processes.Processes() as started, lone_agent.LoneAgent(started, stderr=subprocess.DEVNULL) as agent:
        print("| Dump of | Takes | Against |\n|---|--:|---|")
        (base,) = measure(agent, [sys.executable, zoo], 10_000)
        row("10,000 tasks", base, limit=1)
        (seconds,) = measure(agent, [sys.executable, zoo], 100_000)
        row("100,000 tasks", seconds, f"{seconds / base:.1f} times the first", limit=13 * base)
        (seconds,) = measure(agent, [sys.executable, "-c", GREENLETS], 10_000)
        row("10,000 greenlets", seconds, f"{seconds / base:.1f} times the first", limit=1)
        if python := options.python314:
            ours, theirs = measure(agent, [python, "-c", ONE_LOOP], 10_000, python, "-m", "asyncio", "ps")
            row("10,000 tasks on 3.14", ours, f"{theirs:.2f} s for `python -m asyncio ps`", limit=theirs)
    if missed:
        sys.exit("Outside the limits: " + "; ".join(missed))


if __name__ == "__main__":
    main()
