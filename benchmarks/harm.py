"""What a CPU profile costs its target, and how true it is: the agent's defaults beside other samplers.

    python benchmarks/harm.py [--austin PROGRAM] [--python315 PROGRAM]

It prints Markdown tables, and exits with 1 if the agent is outside a limit. It needs two idle cores.
"""

import argparse
import importlib
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from fleetprof_workers.agent.linux import procfs

sys.path[:0] = [str(Path(__file__).parents[1]), str(Path(__file__).parents[1] / "tests")]
samplers = importlib.import_module("benchmarks.samplers")
processes = importlib.import_module("support.processes")
lone_agent = importlib.import_module("support.lone_agent")

BASELINE_SECONDS = 3
# The arguments of tests/targets/crowd.py, and the most of a core that the agent may use.
TARGETS = {
    "Shallow, very short calls": ((4, 0, 0), 0.05),
    "40 frames, 4 parked threads": ((40, 4, 1), 0.05),
    "8 parked threads 100 deep": ((4, 8, 100), 0.05),
    "200 parked threads": ((4, 200, 1), 0.10),
}
_CALLERS = {"left_leaf": "left", "right_leaf": "right", "left": "work", "right": "work"}


class Sampler(NamedTuple):
    name: str
    take: Callable[[int, int], Any]
    # What its targets run on.
    python: str = sys.executable


class Harm(NamedTuple):
    throughput: float
    core_time: float
    impossible: float
    parked: float
    samples: float
    cores: float


class Crowded(NamedTuple):
    on_sleep_line: float
    total_error: float
    early_share: float


def shares_kept(target: Any, during: Callable[[], object]) -> tuple[float, float]:
    """The share of the time in which the busy thread worked, by its own clock, and was on a core."""
    target.send_signal(signal.SIGUSR2)
    processes.read_line(target)
    began, before = time.monotonic(), procfs.schedule(target.pid, target.pid)
    during()
    elapsed, after = time.monotonic() - began, procfs.schedule(target.pid, target.pid)
    assert before and after, "the target died"
    target.send_signal(signal.SIGUSR2)
    return 1 - float(processes.read_line(target)), (after.cpu_seconds - before.cpu_seconds) / elapsed


def is_impossible(functions: list[str]) -> bool:
    return any(_CALLERS.get(name, caller) != caller for caller, name in pairwise(["", *functions]))


def measure_harm(arguments: tuple[int, ...], sampler: Sampler, seconds: int) -> Harm:
    taken: list[Any] = []
    with processes.Processes() as started:
        target = started.target("crowd", *arguments, "timed", python=sampler.python)
        alone = shares_kept(target, lambda: time.sleep(BASELINE_SECONDS))
        profiled = shares_kept(target, lambda: taken.append(sampler.take(target.pid, seconds)))
    stacks = [sample.functions for sample in taken[0].samples]
    busy = [stack for stack in stacks if "parked" not in stack]
    return Harm(
        throughput=profiled[0] / alone[0],
        core_time=profiled[1] / alone[1],
        impossible=sum(map(is_impossible, busy)) / max(len(busy), 1),
        parked=1 - len(busy) / max(len(stacks), 1),
        samples=len(busy),
        cores=taken[0].cpu_seconds / seconds,
    )


def measure_crowded(sampler: Sampler, seconds: int) -> Crowded:
    """Each core has two busy processes besides. The target is on the first."""
    cores = sorted(os.sched_getaffinity(0))
    with processes.Processes() as started:
        for core in cores * 2:
            started.target("split", prefix=["taskset", "-c", core])
        pid = started.target("bursty", prefix=["taskset", "-c", cores[0]], python=sampler.python).pid
        began, before = time.monotonic(), procfs.cpu_seconds(pid) or 0
        samples = sampler.take(pid, seconds).samples
        counted = ((procfs.cpu_seconds(pid) or 0) - before) * seconds / (time.monotonic() - began)

    def seconds_in(*functions: str) -> float:
        return float(sum(sample.seconds for sample in samples if sample.functions[-1] in functions))

    total = sum(sample.seconds for sample in samples) or 1e-9
    early_share = seconds_in("early") / (seconds_in("early", "late") or 1e-9)
    return Crowded(seconds_in("nap") / total, total / counted - 1, early_share)


def medians(measure: Callable[[], tuple[float, ...]], trials: int) -> list[float]:
    return [statistics.median(values) for values in zip(*(measure() for _ in range(trials)), strict=True)]


def harm_table(compared: list[Sampler], seconds: int, trials: int) -> Iterator[str]:
    """Prints the table, and yields the agent's misses."""
    print(
        "| Target | Sampler | Keeps of its throughput | Of its time on a core "
        "| Impossible stacks | Samples of parked threads "
        f"| Samples of the busy thread in {seconds} s | Sampler's CPU |\n|---|---|{'--:|' * 6}"
    )
    for name, (arguments, max_cores) in TARGETS.items():
        for sampler in compared:
            harm = Harm(*medians(partial(measure_harm, arguments, sampler, seconds), trials))
            print(
                f"| {name} | {sampler.name} | {harm.throughput:.1%} | {harm.core_time:.1%} "
                f"| {harm.impossible:.1%} "
                f"| {harm.parked:.0%} | {harm.samples:.0f} | {harm.cores:.1%} |",
                flush=True,
            )
            within = {
                "throughput": harm.throughput >= 0.99,
                "wrong stacks": harm.impossible + harm.parked <= 0.001,
                "samples": harm.samples >= 95 * seconds,
                "CPU": harm.cores <= max_cores,
            }
            yield from (f"{name}: {what}" for what, ok in within.items() if not ok and sampler is compared[0])


def crowded_table(compared: list[Sampler], seconds: int, trials: int) -> Iterator[str]:
    print("\n| Sampler | On the sleep line | Total against the kernel's | First 30% of the work reads as |")
    print("|---|--:|--:|--:|")
    for sampler in compared:
        found = Crowded(*medians(partial(measure_crowded, sampler, seconds), trials))
        print(
            f"| {sampler.name} | {found.on_sleep_line:.1%} | {found.total_error:+.1%} "
            f"| {found.early_share:.0%} |",
            flush=True,
        )
        if sampler.name.startswith("fleetprof") and max(found.on_sleep_line, abs(found.total_error)) > 0.05:
            yield f"crowded cores: {sampler.name}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--trials", type=int, default=3, help="the figures are medians")
    parser.add_argument("--agent-only", action="store_true", help="leave py-spy out")
    parser.add_argument("--austin", help="the program of Austin 3, to compare with")
    parser.add_argument("--python315", help="a Python 3.15, to compare with its sampler, on its own targets")
    parser.add_argument("--table", choices=("harm", "crowded"), help="only this one")
    options = parser.parse_args()

    others = []
    if not options.agent_only:
        others += [Sampler("py-spy", partial(samplers.with_py_spy, []))]
        others += [Sampler("py-spy --nonblocking", partial(samplers.with_py_spy, ["--nonblocking"]))]
    if options.austin:
        others += [Sampler("Austin", partial(samplers.with_austin, options.austin))]
    if python := options.python315:
        others += [Sampler("Python 3.15's", partial(samplers.with_python_sampler, python), python)]

    missed: list[str] = []
    with processes.Processes() as started:

        def agent(name: str, *prefix: object) -> Sampler:
            lone = lone_agent.LoneAgent(started, prefix=prefix, stderr=subprocess.DEVNULL)
            lone.capture("stacks", started.target("sleeper").pid)
            return Sampler(name, partial(samplers.with_agent, lone))

        ours = agent("fleetprof")
        if options.table != "crowded":
            missed += harm_table([ours, *others], options.seconds, options.trials)
        if options.table != "harm":
            one_core = ("taskset", "-c", min(os.sched_getaffinity(0)))
            confined = [
                agent("fleetprof, on the target's core", *one_core),
                agent(
                    "fleetprof, on that core without CAP_SYS_NICE",
                    *one_core,
                    "setpriv",
                    "--bounding-set=-sys_nice",
                ),
            ]
            missed += crowded_table([ours, *confined, *others], options.seconds, options.trials)
    if missed:
        sys.exit("Outside the limits: " + "; ".join(missed))


if __name__ == "__main__":
    main()
