"""Measures the agent's time against py-spy alone, and its CPU and memory use, idle and with a huge profile.

Run `python benchmarks/agent_cost.py`. It prints a Markdown table, and exits with 1 if a limit is exceeded.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from fleetprof.profile.result import PROFILE_JSON
from fleetprof.profile.summary.summarize import summarize
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.probe.linux import procfs

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
processes = importlib.import_module("support.processes")
lone_agent = importlib.import_module("support.lone_agent")
samplers = importlib.import_module("support.samplers")

LISTED = 200
LISTINGS = 21
LISTING_EVERY_SECONDS = 3.0
DUMPED = 16
# These wake between listings, which is the costly case. The agent skips a process that hasn't run.
WAKING_PROCESSES = f"""
import os, time
if all(os.fork() for _ in range({LISTED - 1})):
    print("ready", flush=True)
while True:
    time.sleep(1)
"""
# The agent inspects young processes more often, so wait first. The listings still span one cache refresh.
SETTLE_SECONDS = 30
# Long enough to reach the cap on stacks several times.
HUGE_SECONDS = 60


class Row(NamedTuple):
    what: str
    value: float
    unit: str
    limit: float
    note: str = ""


def seconds_taken(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def capture_all(agent: Any, kind: str, pids: list[int]) -> None:
    for _, call in [agent.begin(kind, pid, 1.0, in_batch=len(pids) > 1) for pid in pids]:
        if not call.result().result_bytes:
            sys.exit(f"The capture failed: {call.result().error}")


def compare_with_py_spy(
    what: str, ours: Callable[[], object], arguments: list[str], rounds: int, limit: float
) -> Row:
    def bare() -> None:
        subprocess.run([processes.script("py-spy"), *arguments], check=True, capture_output=True)

    # Alternate them, so that both see the same noise.
    pairs = [(seconds_taken(ours), seconds_taken(bare)) for _ in range(rounds)]
    mine, theirs = map(statistics.median, zip(*pairs, strict=True))
    return Row(what, mine / theirs, "x py-spy", limit, f"{mine * 1000:.0f} ms against {theirs * 1000:.0f} ms")


def captures(started: Any, agent: Any) -> Iterator[Row]:
    target = started.target("split")
    pid = target.pid
    yield compare_with_py_spy(
        "One stack dump", lambda: capture_all(agent, "stacks", [pid]), ["dump", "-p", str(pid)], 30, 2.5
    )
    with tempfile.NamedTemporaryFile() as output:
        record = ["record", "-p", str(pid), "-d", "1", "-f", "speedscope", "-o", output.name]
        yield compare_with_py_spy(
            "A 1 s CPU profile", lambda: capture_all(agent, "cpu", [pid]), record, 15, 1.15
        )
    started.end(target)


def crowded_node(started: Any, agent: Any) -> Iterator[Row]:
    parent = started.start([sys.executable, "-c", WAKING_PROCESSES], stdout=subprocess.PIPE, bufsize=0)
    processes.read_line(parent)
    pids = [child.pid for child in psutil.Process(parent.pid).children()]
    took = statistics.median(
        seconds_taken(lambda: capture_all(agent, "stacks", pids[:DUMPED])) for _ in range(5)
    )
    yield Row(f"Dumps of {DUMPED} processes", took, "s", 3)

    def listing() -> Any:
        return agent.stub.ListProcesses(pb.ListProcessesRequest(), metadata=agent.metadata)

    time.sleep(SETTLE_SECONDS)
    assert set(pids) <= {process.pid for process in listing().processes}
    pid = agent.process.pid
    began, cpu_before = time.monotonic(), procfs.cpu_seconds(pid) or 0.0
    for _ in range(LISTINGS):
        time.sleep(LISTING_EVERY_SECONDS)
        listing()
    share = ((procfs.cpu_seconds(pid) or 0.0) - cpu_before) / (time.monotonic() - began)
    what = f"Listing {LISTED} processes every {LISTING_EVERY_SECONDS:g} s"
    yield Row(f"{what}: CPU", 100 * share, "% of a core", 1)
    itself = psutil.Process(pid)
    resident = itself.memory_info().rss + sum(child.memory_full_info().uss for child in itself.children())
    yield Row(f"{what}: memory", resident / 2**20, "MiB", 80, "resident, plus the supervisor's own pages")
    started.end(parent)


def huge_profile(started: Any, agent: Any) -> Iterator[Row]:
    """Of 20 threads whose stacks hardly ever repeat."""
    target, itself = started.target("random_stacks", 20, 30), psutil.Process(agent.process.pid)
    before = itself.memory_info().rss
    profiling_id, call = agent.begin("wall", target.pid, HUGE_SECONDS, rate=1000)
    reader = samplers.wait_until_sampling(target.pid)
    reader_before = reader_peak = reader.memory_info().rss
    while not call.done():
        reader_peak = max(reader_peak, procfs.rss_bytes(reader.pid))
        time.sleep(0.1)
    started.end(target)
    captured = agent.collect(profiling_id, call)
    profile, packed = captured.profile, PROFILE_JSON.dump_json(captured.profile)
    # The agent cleans up a second after a large result.
    time.sleep(2)
    peak = 1024 * int(procfs.status(itself.pid)["VmHWM"].split()[0])
    what = f"A profile of {captured.summary.samples:,} random stacks"
    for name, size, base, limit in (
        ("the agent's peak", peak, before, 2.5),
        ("the agent afterwards", itself.memory_info().rss, before, 1.6),
        ("the reader's peak", reader_peak, reader_before, 2),
    ):
        note = f"{size / 2**20:.0f} MiB against {base / 2**20:.0f} MiB"
        yield Row(f"{what}: {name}", size / base, "x its start", limit, note)
    summing = seconds_taken(lambda: summarize(profile))
    parsing = seconds_taken(lambda: json.loads(packed))
    note = f"{summing:.2f} s for {len(profile.stacks):,} stacks"
    yield Row(f"{what}: its summary", summing / parsing, "x parsing its JSON", 20, note)


def main() -> None:
    parts = {part.__name__: part for part in (captures, crowded_node, huge_profile)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="a part to run; repeatable")
    names = parser.parse_args().only or list(parts)
    print("| Through the agent | Measured | Limit | |\n|---|--:|--:|---|")
    exceeded = []
    with processes.Processes() as started, lone_agent.LoneAgent(started, stderr=subprocess.DEVNULL) as agent:
        for name in names:
            for row in parts[name](started, agent):
                print(f"| {row.what} | {row.value:.2f} {row.unit} | {row.limit:g} | {row.note} |", flush=True)
                exceeded += [row.what] if row.value > row.limit else []
    if exceeded:
        sys.exit("Over the limit: " + "; ".join(exceeded))


if __name__ == "__main__":
    main()
