"""What a recorder costs a busy target.

A recorder takes seconds to start, which is too slow for short windows. So one runs throughout, and the agent
and its children are stopped for the windows without it. Their catching up after a stop counts in neither
window. The rate is that of the time in which they ran, and shows whether the stops made them sample less.
"""

import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any

import psutil
from benchmarks.harm_tables import pairs
from benchmarks.harm_tables.crowd import TimedCrowd, timed_crowd
from benchmarks.harm_tables.rig import (
    Options,
    chosen,
    prefix_of,
    print_header,
    print_row,
    recording,
    services,
)
from benchmarks.harm_tables.samplers import Sampler, family_of
from benchmarks.harm_tables.throughput import TARGETS

from fleetprof.model.recorders import RECORDING_RATE

MIN_KEPT = 0.996
MIN_RATE = 0.9 * RECORDING_RATE
_RECORDED_SECONDS = 0.8


def table(options: Options, _: list[Sampler]) -> Iterator[str]:
    if not (names := chosen(TARGETS, options.targets or ["deep"])):
        return
    print_header(("Target", "Recorder"), (*pairs.HEADINGS, "Rate"))
    for name, user in product(names, options.users or ["root"]):
        title = TARGETS[name].title
        with services.Service() as service:
            agent = service.start(agent=False).start_agent(
                "alpha", "--allow-recording", prefix=prefix_of(user)
            )
            recorded = recording.Recorded(service, None)
            with timed_crowd(TARGETS[name].shape, options.python, user, recorded.name) as crowd:
                if not options.control:
                    recorded.add_recorder().wait(crowd.pid)
                began = time.monotonic()
                measured = [_pair(crowd, agent.pid) for _ in range(options.windows)]
                samples = 0 if options.control else _samples(service, crowd.pid, time.monotonic() - began)
        kept = pairs.kept([pair for pair, _ in measured])
        rate = samples / sum(seconds for _, seconds in measured)
        print_row(title, "None" if options.control else f"As {user}", *kept, f"{rate:.1f} Hz")
        if options.control:
            if kept.rules_out(1):
                yield f"{title}: the recorder's control doesn't read 100%"
            continue
        if kept.is_below(MIN_KEPT):
            yield f"{title}, recorded as {user}: throughput"
        if rate < MIN_RATE:
            yield f"{title}, recorded as {user}: rate"


def _samples(service: Any, pid: int, seconds: float) -> int:
    record = service.capture(kind="cpu", pid=pid, last=max(seconds, 1))
    return int(service.summary(record["profiling_id"])["samples"])


def _pair(crowd: TimedCrowd, agent_pid: int) -> tuple[pairs.Pair, float]:
    """Also gives the seconds in which the agent ran."""
    began, family = time.monotonic(), family_of(agent_pid)
    before = _window_without(family, crowd.pid)
    recorded = pairs.sleep_through(_RECORDED_SECONDS)
    after = _window_without(family, crowd.pid)
    pair = pairs.Pair(*(crowd.work_between(*window) for window in (recorded, before, after)))
    return pair, time.monotonic() - began - 2 * (pairs.SETTLE_SECONDS + pairs.ALONE_SECONDS)


def _window_without(family: list[psutil.Process], target_pid: int) -> tuple[float, float]:
    while True:
        _signal_all(family, signal.SIGSTOP)
        try:
            window = pairs.sleep_through(pairs.ALONE_SECONDS)
            # A recorder that pauses its target can be stopped in the middle of a pause.
            if psutil.Process(target_pid).status() != psutil.STATUS_TRACING_STOP:
                return window
        finally:
            _signal_all(family, signal.SIGCONT)
        time.sleep(pairs.SETTLE_SECONDS)


def _signal_all(family: list[psutil.Process], number: int) -> None:
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
