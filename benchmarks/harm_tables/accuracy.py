"""Whether a target that spends 70% of its time in one function and 30% in another reads so, in each setting.

Profiles are taken until there are enough samples. The margin is that of chance alone, at 95%. The share is of
the time in those two functions, so the time found anywhere else has a limit of its own.
"""

import math
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import NamedTuple

from benchmarks.harm_tables import throughput
from benchmarks.harm_tables.rig import (
    USERS,
    Options,
    cgroups,
    chosen,
    prefix_of,
    print_header,
    print_row,
    processes,
    warm_agent,
)
from benchmarks.harm_tables.samplers import Sample, Sampler, agent_sampler

from fleetprof_workers.probe.linux import procfs

MAX_SHARE_ERROR = 0.03
# Of the total against the kernel's count, and of the time found outside the two functions.
MAX_TIME_ERROR = 0.05
_PROFILE_SECONDS = 5
# Where a sampler gets next to no samples, it is given up on.
_MIN_SAMPLES_A_SECOND = 10
_FIRST_CORE, _LAST_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
_ON_LAST_CORE = ("taskset", "-c", _LAST_CORE)
_DEEP = throughput.TARGETS["deep"].shape


class Target(NamedTuple):
    program: tuple[object, ...]
    # The functions with 70% and with 30% of the time.
    functions: tuple[str, str]


class Setting(NamedTuple):
    title: str
    target_prefix: tuple[object, ...] = ()
    targets: int = 1
    busy_neighbours_per_core: int = 0
    # The agent's cpuset has only this core.
    agent_core: int | None = None


TARGETS = {
    "split": Target(("split",), ("seventy", "thirty")),
    "bursty": Target(("bursty",), ("late", "early")),
    # Its calls are so short that they can be torn, and that their shares are only roughly known.
    "deep": Target(("crowd", *_DEEP), ("left", "right")),
}
SETTINGS = {
    "idle": Setting("Idle cores"),
    "crowded": Setting("Two busy neighbours on each core", _ON_LAST_CORE, busy_neighbours_per_core=2),
    "two": Setting("Two targets at once", targets=2),
    "one-core": Setting("One crowded core for all", _ON_LAST_CORE, 1, 2, agent_core=_LAST_CORE),
    "cpuset": Setting("The agent's cpuset lacks its core", _ON_LAST_CORE, agent_core=_FIRST_CORE),
    "real-time": Setting("A real-time target", (*_ON_LAST_CORE, "chrt", "--fifo", 50)),
}


class Reading(NamedTuple):
    samples: int
    share: float
    elsewhere: float
    total_error: float
    # None where the target's stacks are too simple to tell.
    impossible: int | None

    @property
    def margin(self) -> float:
        return 1.96 * math.sqrt(0.7 * 0.3 / max(self.samples, 1))


def table(options: Options, others: list[Sampler]) -> Iterator[str]:
    if not (names := chosen(TARGETS, options.targets)):
        return
    figures = ("Samples", "70% reads as", "Elsewhere", "Total against the kernel's", "Impossible stacks")
    print_header(("Target", "Setting", "Sampler"), figures)
    users = chosen(USERS, options.users)
    for name, key, user in product(names, chosen(SETTINGS, options.settings), users):
        setting = SETTINGS[key]
        with ExitStack() as stack:
            prefix = []
            if setting.agent_core is not None:
                prefix = stack.enter_context(cgroups.cpuset_of(setting.agent_core))
            ours = agent_sampler(
                stack.enter_context(warm_agent(user, prefix)), user, options.python, options.rate
            )
            is_compared = user == users[0] and setting.agent_core is None
            for sampler in [ours, *others] if is_compared else [ours]:
                for reading in _measure(name, setting, user, sampler, options.samples):
                    print_row(
                        name,
                        setting.title,
                        sampler.name,
                        reading.samples,
                        f"{reading.share:.1%} ± {100 * reading.margin:.1f}",
                        f"{reading.elsewhere:.1%}",
                        f"{reading.total_error:+.1%}",
                        "" if reading.impossible is None else reading.impossible,
                    )
                    if sampler is ours:
                        misses = _misses(reading, options.samples)
                        yield from (f"{name}, {key}, as {user}: {what}" for what in misses)


def _misses(reading: Reading, wanted_samples: int) -> list[str]:
    is_missed = {
        "samples": reading.samples < wanted_samples,
        "total": abs(reading.total_error) > MAX_TIME_ERROR,
    }
    if reading.impossible is None:
        is_missed["share"] = abs(reading.share - 0.7) > MAX_SHARE_ERROR
        is_missed["time elsewhere"] = reading.elsewhere > MAX_TIME_ERROR
    else:
        # Its stacks may be cut short where they can't be trusted, so their callers' samples are no fault.
        is_missed["impossible stacks"] = reading.impossible > 0
    return [what for what, missed in is_missed.items() if missed]


def _measure(name: str, setting: Setting, user: str, sampler: Sampler, samples: int) -> list[Reading]:
    with processes.Processes() as started, ThreadPoolExecutor() as pool:
        for core in [*os.sched_getaffinity(0)] * setting.busy_neighbours_per_core:
            started.target("split", prefix=["taskset", "-c", core])
        prefix = [*setting.target_prefix, *prefix_of(user)]
        pids = [
            started.target(*TARGETS[name].program, prefix=prefix, python=sampler.python).pid
            for _ in range(setting.targets)
        ]
        return list(pool.map(partial(_read, name, sampler, samples), pids))


def _read(name: str, sampler: Sampler, wanted_samples: int, pid: int) -> Reading:
    samples: list[Sample] = []
    profiled_seconds, began, cpu_before = 0, time.monotonic(), procfs.cpu_seconds(pid) or 0
    while len(samples) < wanted_samples and profiled_seconds < wanted_samples / _MIN_SAMPLES_A_SECOND:
        samples += sampler.take(pid, _PROFILE_SECONDS).samples
        profiled_seconds += _PROFILE_SECONDS
    cores = ((procfs.cpu_seconds(pid) or 0) - cpu_before) / (time.monotonic() - began)

    larger, smaller = (
        sum(sample.seconds for sample in samples if function in sample.functions)
        for function in TARGETS[name].functions
    )
    total = sum(sample.seconds for sample in samples)
    busy = [sample.functions for sample in samples if "parked" not in sample.functions]
    return Reading(
        samples=len(samples),
        share=larger / (larger + smaller or math.inf),
        elsewhere=max(0, 1 - (larger + smaller) / (total or math.inf)),
        total_error=total / (cores * profiled_seconds) - 1,
        impossible=sum(not _DEEP.is_possible(stack) for stack in busy) if name == "deep" else None,
    )
