"""What the flight recorder costs the agent, and whether its memory stays flat.

    python benchmarks/recorder.py [cost] [fair] [soak] [--seconds 900]

It prints a Markdown table, and exits with 1 if a limit is exceeded. It needs two idle cores.
What a recorder costs a busy process is measured by `harm.py --table recorder`.
"""

import argparse
import importlib
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from fleetprof_workers.probe.linux import procfs

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
processes = importlib.import_module("support.processes")
recording = importlib.import_module("support.recording")
services = importlib.import_module("support.service")

MIB = 2**20
PROCESSES, BUSY = 50, 2
SOAK_KEEP, SOAK_RINGS, SOAK_PROCESSES = 30, 8, 10
# A pool's worker. Like a server's, its main thread may wake now and then.
IDLE = """
import sys, threading, time
for _ in range(4):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print("ready", flush=True)
while True:
    time.sleep(float(sys.argv[1]))
"""
# Each of its threads wakes twice a second.
THRONG = """
import threading, time
def poll():
    while True:
        time.sleep(0.5)
for _ in range(2000):
    threading.Thread(target=poll, daemon=True).start()
print("ready", flush=True)
poll()
"""
FAIR_SECONDS, FAIR_WINDOW_SECONDS = 40, 5


class Row(NamedTuple):
    what: str
    value: float
    unit: str
    limit: float
    note: str = ""


def start(recorded: Any, *arguments: object) -> Any:
    # Python ignores an -X option that it doesn't know, and the recorder matches it.
    argv = [sys.executable, "-X", recorded.name, *arguments]
    process = recorded.processes.start(argv, stdout=subprocess.PIPE, bufsize=0)
    processes.read_line(process)
    return process


def usage(service: Any) -> tuple[float, int]:
    """The CPU seconds and the memory of the agent and its children. Pages that they share count once."""
    agent, seconds, size = psutil.Process(service.agents["alpha"].pid), 0.0, 0
    for process in [agent, *agent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            seconds += procfs.cpu_seconds(process.pid) or 0.0
            size += process.memory_full_info().pss
    return seconds, size


def rate_of(service: Any, pid: int, seconds: float) -> float:
    summary = service.summary(service.capture(kind="wall", pid=pid, last=seconds)["profiling_id"])
    return float(summary["quality"]["achieved_rate"])


def cost(service: Any, recorded: Any, seconds: float) -> Iterator[Row]:
    """Half of the idle processes wake every second, and half never."""
    idle = [start(recorded, "-c", IDLE, 1 if number % 2 else 1e6) for number in range(PROCESSES - BUSY)]
    busy = [start(recorded, processes.TARGETS / "crowd.py", 40, 4, 1) for _ in range(BUSY)]
    recorded.listed()
    cpu_at_first, size_without = usage(service)
    time.sleep(10)
    cores_without = (usage(service)[0] - cpu_at_first) / 10
    recorded.add_recorder().wait(*(each.pid for each in idle + busy))
    cpu_before, largest, ends_at = usage(service)[0], 0, time.monotonic() + seconds
    while time.monotonic() < ends_at:
        time.sleep(min(5, max(ends_at - time.monotonic(), 0)))
        cpu_after, size = usage(service)
        largest = max(largest, size)
    cores, what = (cpu_after - cpu_before) / seconds, f"{PROCESSES} processes, {BUSY} busy, for {seconds:g} s"
    rates = f"idle ones at {rate_of(service, idle[1].pid, seconds):.0f} Hz, busy ones at"
    note = f"{cores_without:.1%} unrecorded; {rates} {rate_of(service, busy[0].pid, seconds):.0f} Hz"
    yield Row(f"{what}: the agent's whole CPU", 100 * cores, "% of a core", 5, note)
    yield Row(f"{what}: its added memory", (largest - size_without) / MIB, "MiB", 64)
    began = time.monotonic()
    service.capture(pid=busy[0].pid, last=seconds)
    yield Row("Looking back over all of that time", time.monotonic() - began, "s", 2)


def fair(service: Any, recorded: Any, _: float) -> Iterator[Row]:
    """A busy process is being recorded when one with 2,000 threads joins it."""
    neighbour = start(recorded, processes.TARGETS / "crowd.py", 40, 4, 1)
    recorded.add_recorder().wait(neighbour.pid, seconds=FAIR_WINDOW_SECONDS + 1)
    alone = rate_of(service, neighbour.pid, FAIR_WINDOW_SECONDS)
    throng, rates, cpu_before = start(recorded, "-c", THRONG), [], usage(service)[0]
    for _window in range(FAIR_SECONDS // FAIR_WINDOW_SECONDS):
        time.sleep(FAIR_WINDOW_SECONDS)
        rates.append(rate_of(service, neighbour.pid, FAIR_WINDOW_SECONDS))
    cores, shown = (usage(service)[0] - cpu_before) / FAIR_SECONDS, recorded.state()["rate"]
    note = (
        f"{alone:.0f} Hz alone, then {', '.join(f'{rate:.0f}' for rate in rates)}; the agent used {cores:.1%}"
    )
    yield Row(
        "The most of its rate that a neighbour of 2,000 threads loses",
        100 * (1 - min(rates) / alone),
        "%",
        20,
        note,
    )
    had = rate_of(service, throng.pid, FAIR_SECONDS / 2)
    yield Row(
        "The error in the rate that `recorders` shows", abs(shown - had), "Hz", 1, f"{shown} for {had:.1f} Hz"
    )


def soak(service: Any, recorded: Any, _: float) -> Iterator[Row]:
    """Every second one process ends, cleanly or not, and another starts."""
    recorded.add_recorder(keep=SOAK_KEEP)
    running, sizes, chance = [], [], random.Random(1)
    for _ring in range(SOAK_RINGS):
        ends_at = time.monotonic() + SOAK_KEEP
        while time.monotonic() < ends_at:
            running.append(start(recorded, "-c", IDLE, chance.choice([0.01, 0.2, 5])))
            if len(running) > SOAK_PROCESSES:
                leaving = running.pop(chance.randrange(SOAK_PROCESSES))
                (leaving.kill if chance.random() < 0.2 else leaving.terminate)()
                leaving.wait()
                recorded.processes.end(leaving)
            time.sleep(1)
        sizes.append(usage(service)[1] / MIB)
    note = "MiB after each: " + ", ".join(f"{size:.1f}" for size in sizes)
    yield Row(
        f"Growth over rings 3 to {SOAK_RINGS}, as processes come and go", sizes[-1] - sizes[2], "MiB", 1, note
    )


def main() -> int:
    parts = {"cost": cost, "fair": fair, "soak": soak}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="cost, fair or soak. Default: all")
    parser.add_argument("--seconds", type=float, default=900, help="the length of `cost`")
    arguments, rows = parser.parse_args(), list[Row]()
    for name in arguments.parts or parts:
        with services.Service() as service, processes.Processes() as started:
            service.start(agent=False).start_agent("alpha", "--allow-recording")
            rows += parts[name](service, recording.Recorded(service, started), arguments.seconds)
    print("| What | Measured | Limit | Note |\n|---|--:|--:|---|")
    for row in rows:
        print(f"| {row.what} | {row.value:.2f} {row.unit} | {row.limit:g} | {row.note} |")
    return int(any(row.value > row.limit for row in rows))


if __name__ == "__main__":
    sys.exit(main())
