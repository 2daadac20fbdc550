"""Native frames on real libraries. Run `python -m benchmarks.native PYTHON` as root, from the checkout.

PYTHON must have NumPy, scikit-learn, polars and torch.
"""

import importlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, run
from typing import Any

from benchmarks.speed.rig import Row, print_rows, timed

from fleetprof.common.source_paths import NO_FILE
from fleetprof.profile.frames.native import POOL_THREAD

processes: Any = importlib.import_module("support.processes")
native: Any = importlib.import_module("support.native")
LoneAgent: Any = importlib.import_module("support.lone_agent").LoneAgent

_WORK = Path(__file__).with_name("native_work.py")
_LIBRARIES = ("numpy", "scikit-learn", "polars", "torch")
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
_WINDOWS, _WINDOW_SECONDS, _DUMPS = 5, 2.0, 7


def _chains(agent: Any, started: Any, folder: Path) -> Row:
    target = started.target("native_chain", native.compile_chain(folder), "work")
    captured = agent.capture("cpu", target.pid, 10, native=True)
    started.end(target)
    right = 1 - native.shares_of_chains(captured.profile)[1]
    return Row(
        "A known chain", f"{right:.1%}", f"{captured.summary.samples} samples", "", "99%", right >= 0.99
    )


def _start(started: Any, python: str, name: str, folder: Path, env: dict[str, str]) -> Any:
    (log := folder / "rounds").write_text("")
    target = started.start([python, _WORK, name, log], env=env)
    while not log.stat().st_size:
        time.sleep(0.1)
    time.sleep(1)
    return target


def _profile(agent: Any, pid: int, name: str) -> Iterator[Row]:
    captured = agent.capture("cpu", pid, 10, native=True)
    profile, rate = captured.profile, captured.summary.quality.achieved_rate
    yield Row(f"{name}: rate", f"{rate:.0f} Hz", "100 Hz", f"{rate / 100:.0%}", "90%", rate >= 90)
    total, counted = captured.summary.total, profile.processes[0].cpu_seconds
    ratio = total / counted
    yield Row(
        f"{name}: total", f"{total:.1f} s", f"{counted:.1f} s", f"{ratio:.0%}", "±5%", abs(ratio - 1) <= 0.05
    )
    homeless = {i for i, frame in enumerate(profile.frames) if frame.file == NO_FILE and frame != POOL_THREAD}
    lost = sum(run.samples for run in profile.totals() if not homeless.isdisjoint(profile.stacks[run.stack]))
    yield Row(
        f"{name}: lack a library", str(lost), f"{captured.summary.samples} samples", "", "none", not lost
    )


def _kept(agent: Any, pid: int, name: str, log: Path) -> Row:
    """Each window is compared with the quiet ones around it. A capture's start is left out."""

    def speed() -> float:
        before, began = log.stat().st_size, time.monotonic()
        time.sleep(_WINDOW_SECONDS)
        ends = [float(line) for line in log.read_text()[before:].split()]
        return (len(ends) - 1) / (ends[-1] - ends[0]) if ends[1:] else 1 / (time.monotonic() - began)

    ratios, quiet = [], speed()
    for _ in range(_WINDOWS):
        call = agent.begin("cpu", pid, _WINDOW_SECONDS + 0.6, native=True)
        time.sleep(0.6)
        sampled = speed()
        agent.collect(*call)
        before, quiet = quiet, speed()
        ratios.append(2 * sampled / (before + quiet))
    kept = statistics.median(ratios)
    return Row(f"{name}: throughput", f"{kept:.1%}", "no capture", "", "98%", kept >= 0.98)


def _dump(agent: Any, pid: int) -> Iterator[Row]:
    ours = partial(agent.capture, "stacks", pid, native=True)
    argv = [processes.script("py-spy"), "dump", "--native", "--pid", str(pid)]
    theirs = partial(run, argv, stdout=DEVNULL, stderr=DEVNULL)
    times = [(timed(ours), timed(theirs)) for _ in range(_DUMPS)]
    baseline = statistics.median(each for _, each in times)
    for name, seconds in (
        ("first", times[0][0]),
        ("later", statistics.median(each for each, _ in times[1:])),
    ):
        figures = f"{seconds:.2f} s", f"{baseline:.2f} s, py-spy", f"{seconds / baseline:.1f}x"
        yield Row(f"A PyTorch rank: {name} dump", *figures, "1x", seconds <= baseline)


def rows(python: str, folder: Path) -> Iterator[Row]:
    with processes.Processes() as started, LoneAgent(started) as agent:
        yield _chains(agent, started, folder)
        rank = _start(started, python, "rank", folder, {"RANK": "0", "WORLD_SIZE": "1"})
        yield from _dump(agent, rank.pid)
        started.end(rank)
        for name in _LIBRARIES:
            target = _start(started, python, name, folder, {})
            yield from _profile(agent, target.pid, name)
            yield _kept(agent, target.pid, f"{name}, {os.cpu_count()} threads", folder / "rounds")
            started.end(target)
            target = _start(started, python, name, folder, _ONE_THREAD)
            yield _kept(agent, target.pid, f"{name}, one thread", folder / "rounds")
            started.end(target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(print_rows(rows(sys.argv[1], Path(scratch))))
