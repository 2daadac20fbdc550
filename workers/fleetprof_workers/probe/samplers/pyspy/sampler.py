"""py-spy as a `Sampler`."""

import asyncio

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.profile.model import ProfiledProcess, Segment, Thread
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import Caveat, Collector, DumpPause, Probe, dump_pause
from fleetprof_workers.probe.samplers.pyspy import long_pauses
from fleetprof_workers.probe.samplers.pyspy.collector import PySpyCollector
from fleetprof_workers.probe.samplers.pyspy.event_loops import add_event_loops
from fleetprof_workers.probe.samplers.pyspy.output import DumpedThread
from fleetprof_workers.probe.samplers.pyspy.program import PySpy
from fleetprof_workers.probe.samplers.pyspy.results import build_threads, warn_torn
from fleetprof_workers.probe.samplers.pyspy.threads import ThreadWatch
from fleetprof_workers.probe.supervised.runner import Runner

_STUCK = DumpPause(obstacle=f"it {long_pauses.REASON}")


class PySpySampler:
    def __init__(self, runner: Runner, program: str | None) -> None:
        self._pyspy = PySpy(runner, program)

    def locate(self) -> str:
        """Raises `tool_missing` if py-spy isn't installed."""
        return self._pyspy.program()

    async def probe(self, target: TargetProcess) -> Probe:
        threads = len((await self._pyspy.dump(target)).threads)
        obstacle = self._pyspy.obstacle_to_thread_states(target, pausing=False)
        if obstacle is None:
            return Probe("py-spy", threads)
        detail = f"CPU profiles by py-spy cover only the holder of the GIL, because {obstacle}."
        return Probe("py-spy", threads, (Caveat("threads", detail, "Kind `wall` shows every thread."),))

    async def dump(self, capture: Capture, target: TargetProcess) -> ProfiledProcess:
        pyspy, options = self._pyspy, capture.options
        watch = ThreadWatch(target)
        # Taken first: a pause wakes every thread, and would leave them all looking busy.
        before = watch.snapshot()
        watch.read()
        with dump_pause(capture, target) as pause:
            if pause.pauses and any(state.state == "D" for state in before.values()):
                pause = _STUCK
            try:
                dumped, paused = await pyspy.dump(target, lock=pause.lock, with_locals=options.locals)
            except FleetprofError as error:
                if error.code != ErrorCode.TARGET_UNSAFE:
                    raise
                pause, paused = _STUCK, long_pauses.DUMP_SECONDS
                dumped = (await pyspy.dump(target, with_locals=options.locals)).threads

        capture.add_pause(target, paused)
        watch.read()
        could_not_pause = pause.obstacle and any(state.state == "R" for state in before.values())
        if could_not_pause or (not pause.pauses and watch.any_has_worked()):
            warn_torn(capture, target, pause.obstacle)
        process = capture.new_process(target)
        process.segments = [Segment(mode="pausing" if pause.pauses else "nonpausing", elapsed=0.0, ticks=1)]
        process.threads = build_threads(capture, watch, dumped, before)
        if not pyspy.obstacle_to_thread_states(target, pausing=pause.pauses):
            _correct_stale_states(watch, dumped, process.threads)
        add_event_loops(capture, process)
        return process

    async def record(
        self, capture: Capture, target: TargetProcess, stop: asyncio.Event, duration: float, lock: int
    ) -> Collector:
        collector = PySpyCollector(self._pyspy, capture, target, stop)
        await collector.run(duration, lock)
        return collector


def _correct_stale_states(watch: ThreadWatch, dumped: list[DumpedThread], threads: list[Thread]) -> None:
    """py-spy takes a while to start. For a thread that has worked since, its own reading is the fresher."""
    for one, thread in zip(dumped, threads, strict=True):
        dump = thread.dump
        if dump and watch.has_worked(thread.thread_id) and dump.active != one.active:
            dump.active, dump.state = one.active, "R" if one.active else "S"
            dump.activity, dump.wait_channel = "running" if one.active else None, None
