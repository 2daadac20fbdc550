"""What a CPU profile costs its target and how true it is: the agent's defaults beside bare py-spy.

Run `python benchmarks/harm.py`. It prints a Markdown table, and exits with 1 if the agent misses a goal.
"""

import argparse
import importlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fleetprof.profile.model import Frame
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.samplers.pyspy.output import parse_recording

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
processes = importlib.import_module("support.processes")
lone_agent = importlib.import_module("support.lone_agent")

LATE_SECONDS = 0.5
# An unprofiled target that gets less of a core than this is sharing the machine.
QUIET_SHARE = 0.97
BASELINE_SECONDS = 1.0


class Case(NamedTuple):
    name: str
    # For tests/targets/crowd.py.
    arguments: tuple[int, int, int]
    min_keeps: float
    max_wrong: float
    min_samples_a_second: float


CASES = [
    Case("shallow, very short calls", (4, 0, 0), 0.95, 0.01, 50),
    Case("40 frames, 4 parked threads", (40, 4, 1), 0.93, 0.10, 15),
    Case("8 parked threads 100 deep", (4, 8, 100), 0.95, 0.05, 8),
]


class Taken(NamedTuple):
    how: str
    # Each sample's frames, outermost first.
    samples: list[list[Frame]]
    seconds: float


class Shares(NamedTuple):
    """Of the busy thread's time. Waiting for a core counts as unpaused, so other load barely moves that."""

    on_cpu: float
    unpaused: float


class Trial(NamedTuple):
    keeps: float
    unpaused: float
    impossible: float
    parked: float
    samples: float
    late_seconds: float
    baseline: float


def with_agent(agent: Any, pid: int, seconds: int) -> Taken:
    profiling_id, call = agent.begin("cpu", pid, seconds)
    began = call.result().started_at
    took = time.time() - began
    captured = agent.collect(profiling_id, call)
    if not captured.profile:
        sys.exit(f"The capture failed: {captured.error}")
    profile, quality = captured.profile, captured.summary.quality
    samples = [profile.frames_of(run.stack) for run in profile.totals() for _ in range(run.samples)]
    return Taken(f"{quality.sampling}, {quality.rate:.0f} Hz", samples, took)


def with_py_spy(pausing: bool, pid: int, seconds: int) -> Taken:
    with tempfile.NamedTemporaryFile() as output:
        argv = [processes.script("py-spy"), "record", "-p", str(pid), "-d", str(seconds)]
        argv += ["-f", "speedscope", "-o", output.name, *([] if pausing else ["--nonblocking"])]
        began = time.monotonic()
        subprocess.run(argv, check=True, capture_output=True)
        took = time.monotonic() - began
        recording = parse_recording(output.read(), "")
    samples = [[recording.frames[i] for i in stack] for one in recording.threads for stack in one.samples]
    return Taken(f"{'pausing' if pausing else 'nonpausing'}, 100 Hz", samples, took)


def shares_since_now(pid: int) -> Callable[[], Shares]:
    began, before = time.monotonic(), procfs.schedule(pid, pid)

    def shares() -> Shares:
        elapsed, after = time.monotonic() - began, procfs.schedule(pid, pid)
        assert before and after, "the target died"
        cpu, waited = after[0] - before[0], after[1] - before[1]
        return Shares(cpu / elapsed, (cpu + waited) / elapsed)

    return shares


def is_impossible(frames: list[Frame]) -> bool:
    names = [frame.function for frame in frames]
    callers = {"left_leaf": "left", "right_leaf": "right", "left": "work", "right": "work"}
    return any(callers.get(name, caller) != caller for caller, name in zip(["", *names], names, strict=False))


def run_trial(case: Case, profiler: Callable[[int, int], Taken], seconds: int) -> tuple[str, Trial]:
    with processes.Processes() as started:
        pid = started.target("crowd", *case.arguments).pid
        measure = shares_since_now(pid)
        time.sleep(BASELINE_SECONDS)
        alone = measure()
        measure = shares_since_now(pid)
        taken = profiler(pid, seconds)
        profiled = measure()
    count = max(len(taken.samples), 1)
    return taken.how, Trial(
        keeps=min(profiled.on_cpu / alone.on_cpu, 1),
        unpaused=min(profiled.unpaused / min(alone.unpaused, 1), 1),
        impossible=sum(map(is_impossible, taken.samples)) / count,
        parked=sum(any(frame.function == "parked" for frame in stack) for stack in taken.samples) / count,
        samples=len(taken.samples),
        late_seconds=taken.seconds - seconds,
        baseline=alone.on_cpu,
    )


def missed_goals(case: Case, result: Trial, seconds: int) -> list[str]:
    met = {
        "CPU kept": (result.keeps if result.baseline >= QUIET_SHARE else result.unpaused) >= case.min_keeps,
        "wrong samples": (result.parked if case.arguments[1] else result.impossible) <= case.max_wrong,
        "samples": result.samples >= case.min_samples_a_second * seconds,
        "end": abs(result.late_seconds) <= LATE_SECONDS,
    }
    return [f"{case.name}: {goal}" for goal, ok in met.items() if not ok]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--trials", type=int, default=3, help="figures are medians; the end is the worst")
    parser.add_argument("--agent-only", action="store_true", help="leave bare py-spy out")
    options = parser.parse_args()

    print(
        "| Target | Profiler | Sampling | Keeps of its CPU | Not paused | Impossible stacks "
        f"| Parked threads | Samples in {options.seconds} s | Ends late by |\n|---|---|---|{'--:|' * 6}"
    )
    missed, quiet = [], True
    with processes.Processes() as started, lone_agent.LoneAgent(started, stderr=subprocess.DEVNULL) as agent:
        profilers = {"fleetprof": partial(with_agent, agent)}
        if not options.agent_only:
            profilers["py-spy"] = partial(with_py_spy, True)
            profilers["py-spy --nonblocking"] = partial(with_py_spy, False)
        for case in CASES:
            for name, profiler in profilers.items():
                runs = [run_trial(case, profiler, options.seconds) for _ in range(options.trials)]
                trials = [trial for _, trial in runs]
                result = Trial(*map(statistics.median, zip(*trials, strict=True)))
                result = result._replace(late_seconds=max((t.late_seconds for t in trials), key=abs))
                how = sorted(runs, key=lambda run: run[1].samples)[len(runs) // 2][0]
                busy = result.baseline < QUIET_SHARE
                print(
                    f"| {case.name} | {name} | {how} | {result.keeps:.1%}{' (busy)' if busy else ''} "
                    f"| {result.unpaused:.1%} | {result.impossible:.1%} | {result.parked:.1%} "
                    f"| {result.samples:.0f} | {result.late_seconds:.2f} s |",
                    flush=True,
                )
                quiet &= not busy
                missed += missed_goals(case, result, options.seconds) if name == "fleetprof" else []
    if not quiet:
        print('\nRows marked (busy) shared the cores with other work, and are judged by "Not paused".')
    if missed:
        sys.exit("Missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
