"""Compares a memory profile with running memray by hand. Prints Markdown; exits with 1 above MAX_RATIO.

Run: python benchmarks/memory.py [--trials N]
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
processes = importlib.import_module("support.processes")
lone_agent = importlib.import_module("support.lone_agent")

MAX_RATIO = 0.75
# For each line of input, it prints its count of rounds, and the longest round since the previous line.
_TARGET = """
import ctypes, select, sys, time
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # PR_SET_PTRACER, for Yama
def serve():
    time.sleep(0.001)
    bytearray(10_000)
def allocate():
    for number in range(500):
        bytearray(1000), str(number)
step, rounds, longest, last = globals()[sys.argv[1]], 0, 0.0, time.monotonic()
while True:
    step()
    now = time.monotonic()
    rounds, longest, last = rounds + 1, max(longest, now - last), now
    if select.select([0], [], [], 0)[0]:
        sys.stdin.readline()
        print(rounds, longest, flush=True)
        longest = 0.0
"""


class Target:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process, self.pid = process, process.pid
        self.reading()

    def reading(self) -> tuple[int, float]:
        assert self._process.stdin and self._process.stdout
        print(file=self._process.stdin, flush=True)
        rounds, longest = self._process.stdout.readline().split()
        return int(rounds), float(longest)

    def rounds_a_second(self) -> float:
        """Per second of its own CPU time, so that other load on the machine has little effect."""
        process = psutil.Process(self.pid)
        before, used = self.reading()[0], sum(process.cpu_times()[:2])
        time.sleep(0.6)
        return (self.reading()[0] - before) / (sum(process.cpu_times()[:2]) - used)


@contextmanager
def target(step: str) -> Iterator[Target]:
    argv = [sys.executable, "-c", _TARGET, step]
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=quiet, text=True) as one:
        try:
            yield Target(one)
        finally:
            one.kill()


def profile(agent: Any, pid: int, **options: bool) -> None:
    captured = agent.capture("memory", pid, 1.0, **options)
    assert captured.result, captured.error
    assert captured.result.attachment("memray-flamegraph")


def by_hand(pid: int) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def memray(*arguments: object) -> None:
            argv = [sys.executable, "-m", "memray", *map(str, arguments)]
            subprocess.run(argv, check=True, capture_output=True, cwd=folder)

        memray("attach", "-o", "capture.bin", pid)
        time.sleep(2)
        memray("detach", pid)
        memray("flamegraph", "-o", "report.html", "capture.bin")


def timed(take_profile: Callable[[int], None]) -> tuple[float, float, float]:
    """Profiles a new target. Returns the seconds taken, its longest stall in ms, and MiB of RSS growth."""
    with target("serve") as one:
        before, began = psutil.Process(one.pid).memory_info().rss, time.monotonic()
        take_profile(one.pid)
        seconds = time.monotonic() - began
        return seconds, one.reading()[1] * 1000, (psutil.Process(one.pid).memory_info().rss - before) / 2**20


def slowdown(agent: Any, options: dict[str, bool]) -> tuple[float, float]:
    """How many times slower a loop that only allocates is, while it is traced and afterwards."""
    with target("allocate") as one:
        usual = one.rounds_a_second()
        tracing = threading.Thread(target=profile, args=(agent, one.pid), kwargs=options)
        tracing.start()
        # Tracing has begun once the injected thread and memray's own thread both exist.
        while psutil.Process(one.pid).num_threads() < 3 and tracing.is_alive():
            time.sleep(0.01)
        during = one.rounds_a_second()
        tracing.join()
        return usual / during, usual / one.rounds_a_second()


def medians(trials: list[Any]) -> list[float]:
    return [statistics.median(column) for column in zip(*trials, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    trials = range(parser.parse_args().trials)
    flags = "--allow-memory", "--log-level", "error"
    with processes.Processes() as started, lone_agent.LoneAgent(started, *flags) as agent:
        pairs = [(timed(partial(profile, agent)), timed(by_hand)) for _ in trials]
        new, old = (medians(list(side)) for side in zip(*pairs, strict=True))
        print(f"Medians of {len(trials)} trials, {os.cpu_count()} cores, Python {sys.version.split()[0]}.\n")
        print("| A 1 s profile | fleetprof | By hand | Ratio |\n|---|---|---|---|")
        rows = [
            ("Request to result", "{:.2f} s"),
            ("Target's longest stall", "{:.0f} ms"),
            ("RSS it keeps", "{:.0f} MiB"),
        ]
        for (name, form), mine, theirs in zip(rows, new, old, strict=True):
            print(f"| {name} | {form.format(mine)} | {form.format(theirs)} | {mine / theirs:.2f} |")
        print("\n| CPU time of a loop that only allocates | While traced | Afterwards |\n|---|---|---|")
        for option in ("", "native", "trace_python_allocators"):
            during, after = medians([slowdown(agent, {option: True} if option else {}) for _ in trials])
            print(f"| {f'with `{option}`' if option else 'by default'} | {during:.1f}x | {after:.2f}x |")
    if new[0] > MAX_RATIO * old[0]:
        sys.exit(f"A profile took more than {MAX_RATIO} of the time by hand.")


if __name__ == "__main__":
    main()
