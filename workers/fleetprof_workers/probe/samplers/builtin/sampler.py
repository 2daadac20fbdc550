"""Our reader of CPython's memory as a `Sampler`."""

import asyncio
from collections import Counter

from fleetprof.common.text import plural
from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import Mode, ProfiledProcess, Segment
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import Collector, Probe, dump_pause
from fleetprof_workers.probe.samplers.builtin import jobs, native_frames, replies
from fleetprof_workers.probe.samplers.builtin.collector import BuiltinCollector
from fleetprof_workers.probe.samplers.builtin.pool import ReaderPool
from fleetprof_workers.probe.supervised.fork_server import ForkServer


class BuiltinSampler:
    """Each method raises `Unsupported` for a target that the reader doesn't know."""

    def __init__(self, readers: ForkServer | None = None) -> None:
        self._pool = ReaderPool(readers)
        # How many of our collectors are at work on each pid.
        self._recordings: Counter[int] = Counter()

    def close(self) -> None:
        self._pool.close()

    async def probe(self, target: TargetProcess) -> Probe:
        return Probe(replies.NAME, (await jobs.probe(self._pool, target))["thread_count"])

    async def dump(self, capture: Capture, target: TargetProcess) -> ProfiledProcess:
        # Our collector and our dump each wait for the other's brief stops, so they can share a target.
        with dump_pause(capture, target, shares_lock=self._recordings[target.pid] > 0) as pause:
            job = jobs.job_for(target, "dump") | {"may_pause": pause.pauses, "locals": capture.options.locals}
            native_frames.ask_for(job, capture, target)
            dumped = await jobs.ask(self._pool, target, job, pause.lock)

        capture.add_pause(target, dumped["paused_seconds"])
        if unreadable := sum(thread["frames"] is None for thread in dumped["threads"]):
            detail = f"{plural(unreadable, 'stack')} of pid {target.pid} couldn't be read. Dump it again."
            capture.warn(WarningCode.SAMPLING_ERRORS, detail)
        process = capture.new_process(target)
        replies.add_rank(capture, target, process, dumped)
        native = [dumped["native"]] if "native" in dumped else []
        native_frames.add_warnings(capture, target.pid, native)
        mode: Mode = "pausing" if dumped["pauses"] or dumped["paused_seconds"] else "nonpausing"
        process.segments = [Segment(mode=mode, elapsed=0.0, ticks=1, sampler=replies.NAME)]
        process.threads = replies.threads_of(dumped, capture)
        if "event_loops" in dumped:
            replies.add_event_loops(capture, process, dumped["event_loops"])
            if snapshot := dumped["event_loops"]["tasks"]:
                process.resources = replies.resources_of(snapshot["resources"])
        return process

    async def record(
        self, capture: Capture, target: TargetProcess, stop: asyncio.Event, duration: float, lock: int
    ) -> Collector:
        jobs.check_version(target)
        collector = BuiltinCollector(self._pool, capture, target, stop)
        self._recordings[target.pid] += 1
        try:
            await collector.run(duration, lock)
        finally:
            self._recordings -= Counter([target.pid])
        return collector
