"""Measures heap censuses through a real agent with its default settings. Prints Markdown.

Run: python benchmarks/heap.py [--trials N] [--millions 1 10] [--shapes records service shuffled linked]

The baseline is a walk of the same heap from inside the target, as Pympler and guppy do. It exits with 1 if a
census takes too long or too much memory, doesn't scale, or slows its target. The baseline names no paths, so
CPU time is checked against it only for `records`, which has few.
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
processes = importlib.import_module("support.processes")
lone_agent = importlib.import_module("support.lone_agent")

MAX_CPU_RATIO = 2.0
MAX_SECONDS_PER_MILLION = 5.0
MAX_GROWTH_OF_TIME_PER_OBJECT = 1.3
MAX_BYTES_PER_MILLION = 200e6
MIN_CPU_KEPT = 0.99
_WINDOW_SECONDS = 2.0
# It spins. For each line of input it prints its clock, its CPU time and its rounds, after a walk if asked.
_TARGET = """
import gc, random, select, sys, time
class Order:
    def __init__(self, number):
        self.name, self.price, self.lines = f"order {number}", number * 0.5, [bytes(40)]
def records(count):
    return {number + 1000: Order(number) for number in range(count // 6)}
def service(count):
    import aiohttp, asyncio, fastapi, grpc, json, numpy, pydantic, redis, rich.console, sqlite3, unittest.mock
    class User(pydantic.BaseModel):
        name: str
        settings: dict[str, list[float]]
    def user(number):
        return User(name=f"user {number}", settings=json.loads(f'{{"scores": [{number}.5, 2.5]}}'))
    return {f"id {number}": user(number) for number in range((count - 300_000) // 10)}
def shuffled(count):
    names = [f"name {number}" for number in range(count // 2)]
    random.Random(1).shuffle(names)
    return [[name] for name in names]
def linked(count):
    head = None
    for number in range(count // 2):
        head = [head, number + 1000]
    return head
def walk():
    seen, size, level = set(), 0, [HEAP]
    while level:
        fresh = [each for each in level if id(each) not in seen and not seen.add(id(each))]
        size += sum(map(sys.getsizeof, fresh))
        level = gc.get_referents(*fresh)
gc.disable()
HEAP, rounds = globals()[sys.argv[1]](int(sys.argv[2])), 0
while True:
    sum(range(2000))
    rounds += 1
    if select.select([0], [], [], 0)[0]:
        if sys.stdin.readline().strip():
            walk()
        print(time.monotonic(), time.process_time(), rounds, flush=True)
"""


class Trial(NamedTuple):
    objects: float
    seconds: float
    cpu_seconds: float
    peak_bytes: float
    cpu_kept: float
    speed_kept: float


def reading(target: "subprocess.Popen[str]", command: str = "") -> list[float]:
    assert target.stdin and target.stdout
    print(command, file=target.stdin, flush=True)
    return [float(number) for number in target.stdout.readline().split()]


def rates(start: list[float], end: list[float]) -> list[float]:
    return [(end[index] - start[index]) / (end[0] - start[0]) for index in (1, 2)]


def trial(agent: Any, target: "subprocess.Popen[str]") -> Trial:
    start = reading(target)
    time.sleep(_WINDOW_SECONDS)
    began = reading(target)
    profiling_id, call = agent.begin("heap", target.pid)
    reader, peak, cpu_seconds = None, 0, 0.0
    while not call.done():
        # Looking for the reader among all processes is costly, and would take the target's core.
        time.sleep(0.05 if reader else 0.2)
        with suppress(psutil.Error, OSError, IndexError):
            below = [] if reader else psutil.Process(agent.process.pid).children(recursive=True)
            reader = reader or next((each for each in below if each.name() == "fp-read-heap"), None)
            if reader:
                cpu_seconds = sum(reader.cpu_times()[:2])
                peak = 1024 * int(
                    Path(f"/proc/{reader.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                )
    ended = reading(target)
    captured = agent.collect(profiling_id, call)
    assert captured.profile and not captured.profile.partial, captured.reply
    kept = (during / before for during, before in zip(rates(began, ended), rates(start, began), strict=True))
    return Trial(captured.summary.samples, ended[0] - began[0], cpu_seconds, peak, *kept)


def measure(started: Any, agent: Any, shape: str, millions: float, trials: int) -> tuple[Trial, float]:
    """The medians, and the CPU seconds of the baseline."""
    argv = [sys.executable, "-c", _TARGET, shape, int(millions * 1e6)]
    target = started.start(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    results = [trial(agent, target) for _ in range(trials)]
    baseline = -reading(target)[1] + reading(target, "walk")[1]
    started.end(target)
    return Trial(*map(statistics.median, zip(*results, strict=True))), baseline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--millions", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--shapes", nargs="+", default=["records", "service"])
    options, misses = parser.parse_args(), []
    print(f"Medians of {options.trials} trials, {os.cpu_count()} cores, Python {sys.version.split()[0]}.\n")
    print("| Heap | Objects | Time | CPU | CPU / a walk inside | Peak memory | Target's CPU | Its speed |")
    print("|---" * 8 + "|")
    with processes.Processes() as started, lone_agent.LoneAgent(started, "--log-level", "error") as agent:
        for shape in options.shapes:
            first = None
            for millions in options.millions:
                found, baseline = measure(started, agent, shape, millions, options.trials)
                print(
                    f"| {shape} | {found.objects / 1e6:.1f} million | {found.seconds:.1f} s "
                    f"| {found.cpu_seconds:.1f} s | {found.cpu_seconds / baseline:.1f} "
                    f"| {found.peak_bytes / 1e6:.0f} MB | {found.cpu_kept:.1%} | {found.speed_kept:.0%} |",
                    flush=True,
                )
                first = first or found.seconds / found.objects
                checks = {
                    "time": found.seconds <= MAX_SECONDS_PER_MILLION * max(millions, 1),
                    "CPU": shape != "records" or found.cpu_seconds <= MAX_CPU_RATIO * baseline,
                    "scaling": found.seconds / found.objects <= MAX_GROWTH_OF_TIME_PER_OBJECT * first,
                    "memory": found.peak_bytes <= MAX_BYTES_PER_MILLION * max(millions, 1),
                    "target's CPU": found.cpu_kept >= MIN_CPU_KEPT,
                }
                misses += [f"{name} ({shape}, {millions:g})" for name, is_met in checks.items() if not is_met]
    if misses:
        sys.exit(f"Missed: {', '.join(misses)}.")


if __name__ == "__main__":
    main()
