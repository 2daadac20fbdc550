"""Our reader of CPython's memory as a `Sampler`."""

import asyncio
import itertools
import math
import time
from collections import Counter
from typing import Literal

from fleetprof.common.text import plural
from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import Mode, ProfiledProcess, Segment
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.cpython.layout import OLDEST_PYTHON
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.preflight import checks
from fleetprof_workers.agent.process.target import TargetProcess
from fleetprof_workers.agent.samplers.base import Collector, Probe, Unsupported, dump_pause
from fleetprof_workers.agent.samplers.builtin import replies
from fleetprof_workers.agent.samplers.builtin.collector import BuiltinCollector
from fleetprof_workers.agent.samplers.builtin.event_loops import add_event_loops
from fleetprof_workers.agent.samplers.builtin.pool import ReaderLost, ReaderPool
from fleetprof_workers.agent.samplers.builtin.reader.messages import Dumped, ReaderJob

# An interpreter this young may not have set itself up.
_STARTING_SECONDS = 3.0
# Until its library is loaded, it can't be told from one that we don't know, so we wait less for that.
_LOADING_SECONDS = 1.0
_RETRY_SECONDS = 0.02
_ATTEMPTS = 3


class BuiltinSampler:
    """Each method raises `Unsupported` for a target that the reader doesn't know."""

    def __init__(self) -> None:
        self._pool = ReaderPool()
        # How many of our collectors are at work on each pid.
        self._recordings: Counter[int] = Counter()

    def close(self) -> None:
        self._pool.close()

    async def probe(self, target: TargetProcess) -> Probe:
        return Probe(replies.NAME, (await self._ask(target, "probe"))["thread_count"])

    async def dump(self, capture: Capture, target: TargetProcess) -> ProfiledProcess:
        # Our collector and our dump each wait for the other's brief stops, so they can share a target.
        with dump_pause(capture, target, shares_lock=self._recordings[target.pid] > 0) as pause:
            dumped = await self._ask(
                target, "dump", pause.lock, may_pause=pause.pauses, with_locals=capture.options.locals
            )

        capture.add_pause(target, dumped["paused_seconds"])
        if unreadable := sum(thread["frames"] is None for thread in dumped["threads"]):
            detail = f"{plural(unreadable, 'stack')} of pid {target.pid} couldn't be read. Dump it again."
            capture.warn(WarningCode.SAMPLING_ERRORS, detail)
        process = capture.new_process(target)
        mode: Mode = "pausing" if dumped["pauses"] else "nonpausing"
        process.segments = [Segment(mode=mode, elapsed=0.0, ticks=1, sampler=replies.NAME)]
        process.threads = replies.threads_of(dumped, capture.table)
        if "event_loops" in dumped:
            add_event_loops(capture, process, dumped["event_loops"])
            if snapshot := dumped["event_loops"]["tasks"]:
                process.resources = replies.resources_of(snapshot["resources"])
        return process

    async def record(
        self, capture: Capture, target: TargetProcess, stop: asyncio.Event, duration: float, lock: int
    ) -> Collector:
        _check_version(target)
        collector = BuiltinCollector(self._wait_until_readable, self._pool, capture, target, stop)
        self._recordings[target.pid] += 1
        try:
            await collector.run(duration, lock)
        finally:
            self._recordings -= Counter([target.pid])
        return collector

    async def _wait_until_readable(self, target: TargetProcess, has_called_exec: bool) -> None:
        await self._ask(target, "probe", has_called_exec=has_called_exec)

    async def _ask(
        self,
        target: TargetProcess,
        action: Literal["probe", "dump"],
        lock: int | None = None,
        *,
        may_pause: bool = False,
        with_locals: bool = False,
        has_called_exec: bool = False,
    ) -> Dumped:
        """Sets `target.python`."""
        _check_version(target)
        job = ReaderJob(
            action=action,
            pid=target.pid,
            start_ticks=target.start_ticks,
            may_pause=may_pause,
            locals=with_locals,
        )
        began = time.monotonic()
        for attempt in itertools.count(1):
            try:
                async with self._pool.running(job, lock) as reader:
                    reply = await reader.receive()
            except ReaderLost as error:
                if attempt >= _ATTEMPTS:
                    raise replies.lost(target, error) from None
                # Its watchdog may have killed it for a pause that took too long.
                job["may_pause"] = False
                continue
            if "failure" not in reply:
                break
            waited, stat = time.monotonic() - began, procfs.stat(target.pid)
            # An exec doesn't change a process's start time.
            age = waited if has_called_exec else stat.age_seconds if stat and target.interpreter else math.inf
            starting = age < _STARTING_SECONDS
            may_pass = reply["failure"] in ("starting", "unreadable", "exited") or (
                reply["failure"] == "unknown" and starting and waited < _LOADING_SECONDS
            )
            if not (may_pass and target.is_alive() and (starting or attempt < _ATTEMPTS)):
                raise replies.error_of(reply, target)
            await asyncio.sleep(_RETRY_SECONDS)
        dumped: Dumped = reply
        target.python = dumped["python"]
        return dumped


def _check_version(target: TargetProcess) -> None:
    checks.check_supported(target)
    if target.version and target.version < OLDEST_PYTHON:
        raise Unsupported(f"it runs Python {target.python}")
