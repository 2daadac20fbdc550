"""Samples one process in a series of py-spy runs."""

import asyncio
import os
import signal
import time
from contextlib import suppress

from fleetprof.common.errors import FleetprofError
from fleetprof.profile.model import Mode, Segment
from fleetprof.profile.size_limits import too_large
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers import accuracy
from fleetprof_workers.probe.samplers.base import Collector, unsafe_to_pause
from fleetprof_workers.probe.samplers.pyspy import long_pauses, rate_limit, results
from fleetprof_workers.probe.samplers.pyspy.event_loops import add_event_loops
from fleetprof_workers.probe.samplers.pyspy.failures import failure
from fleetprof_workers.probe.samplers.pyspy.output import PySpyOutput, parse_recording
from fleetprof_workers.probe.samplers.pyspy.program import PySpy, count_ticks
from fleetprof_workers.probe.samplers.pyspy.threads import ThreadWatch
from fleetprof_workers.probe.supervised.runner import SupervisedChild, first_of

_READING_SECONDS = 0.1
# The share of a core for reading thread states. A process with many threads is read less often.
_READING_SHARE = 0.01
# py-spy keeps every sample in memory until it ends, so a long capture is taken in pieces.
_MAX_RUN_SECONDS = 60.0


class PySpyCollector(Collector):
    def __init__(self, pyspy: PySpy, capture: Capture, target: TargetProcess, stop: asyncio.Event) -> None:
        super().__init__(capture, target, stop)
        self._pyspy, self._pauses = pyspy, capture.options.must_pause
        self._limit = rate_limit.RateLimit(capture.options, capture.node.settings, capture.node.budget)
        self._image = procfs.image_id(target.pid)
        self._stalls = long_pauses.PauseWatch(target.pid, long_pauses.RECORDING_SECONDS)
        self._watch = ThreadWatch(target)
        self._cpu_at_start: float | None = None
        # The `RunCost` of the present run.
        self._spent_seconds = 0.0
        self._why_only_gil: str | None = None
        self._samples = results.Samples(capture, self._watch)

    @property
    def has_samples(self) -> bool:
        return bool(self.process.segments)

    def finish(self) -> None:
        capture, process = self._capture, self.process
        self._samples.add_to(process, self.target)
        if not self._pauses and self._watch.any_has_worked():
            results.warn_torn(capture, self.target)
        accuracy.warn_about_cost(capture, process, paused_seconds=capture.paused_seconds_of(self.target))
        accuracy.warn_about_errors(capture, process, process.failed_reads, process.ticks)
        if capture.options.kind == "cpu":
            results.warn_about_totals(capture, process, self._why_only_gil)
        add_event_loops(capture, process)

    async def run(self, duration: float, lock: int) -> None:
        try:
            await self._survey()
            if self._pauses:
                await self._check_that_it_can_pause()
            while not self._stop.is_set() and self._seconds_left(duration) > 0:
                if not await self._sample(duration, lock):
                    break
        except FleetprofError as error:
            self._end_early(error)
        finally:
            self._limit.release()

    async def _survey(self) -> None:
        """Dumps the threads without pausing, for their states and for the cost of a tick."""
        self._image, states = procfs.image_id(self.target.pid), self._watch.snapshot()
        dumped = (await self._pyspy.dump(self.target)).threads
        self.process.python = self.target.python_build
        if self._capture.options.kind == "cpu":
            # Without thread states, py-spy calls every thread running. Only the GIL's holder surely is.
            self._why_only_gil = self._pyspy.obstacle_to_thread_states(self.target, pausing=self._pauses)
        known = {thread.thread_id for thread in self.process.threads}
        threads = results.build_threads(self._capture, self._watch, dumped, states)
        self.process.threads += [thread for thread in threads if thread.thread_id not in known]
        # Pausing stops native threads too, though they have no stack to read.
        self._limit.estimate([len(thread.frames) for thread in dumped] + [0] * (len(states) - len(dumped)))

    async def _check_that_it_can_pause(self) -> None:
        target = self.target
        if reason := target.reason_not_to_pause():
            raise unsafe_to_pause(target.pid, reason)
        if await self._stalls.is_stuck_already():
            raise unsafe_to_pause(target.pid, long_pauses.REASON)

    async def _sample(self, duration: float, lock: int) -> bool:
        """One py-spy run. True if there is more to sample."""
        options, left = self._capture.options, self._seconds_left(duration)
        is_last = left < _MAX_RUN_SECONDS + 2
        rate, self._spent_seconds = self._limit.start_run(), 0.0
        async with self._pyspy.record(
            self.target,
            options,
            rate=rate,
            duration=left if is_last else _MAX_RUN_SECONDS,
            only_gil=options.kind == "gil" or bool(self._why_only_gil),
            lock=lock,
        ) as run:
            # py-spy's first pause comes before it says that it is ready.
            await (self._stalls.wait if self._pauses else first_of)(run.ready, run.done, self._stop)
            must_restart = run.ready_at is not None and await self._follow(run)
            await self._end_run(run)
            if not (run.ready_at and run.output_bytes()) and self._stop.is_set():
                return False
            recording = await self._read_output(run)

        assert run.ready_at and run.stopped_at
        # `_follow` usually sets this, but is skipped if the run was stopped just as it became ready.
        self._begin(run.ready_at)
        ticks = count_ticks(run, recording)
        # A segment also stands for the gap before it, so that the weights add up to the time that passed.
        elapsed, self.ended_at = run.stopped_at - (self.ended_at or run.ready_at), run.stopped_at
        mode: Mode = "pausing" if self._pauses else "nonpausing"
        self.process.segments.append(Segment(mode=mode, elapsed=elapsed, rate=rate, ticks=ticks))
        self.process.failed_reads += recording.errors
        await self._samples.add(recording, self.process.segments[-1], run.ready_at)
        paused = rate_limit.paused_seconds(self._spent_seconds, ticks) if self._pauses else 0.0
        self._capture.add_pause(self.target, min(paused, elapsed))
        if self._stalls.is_stuck:
            raise unsafe_to_pause(self.target.pid, long_pauses.REASON)
        if (is_last and not must_restart) or not self.target.is_alive():
            return False
        if must_restart:
            # It may have called exec. The new program has to pass the checks too.
            self.target = checks.admit(self._capture.node.settings, self.target.pid)
            await self._survey()
        elif ticks and self._spent_seconds:
            self._limit.tick_seconds = self._spent_seconds / ticks
        return True

    async def _follow(self, run: SupervisedChild) -> bool:
        """Reads the target and py-spy while the run lasts. True if it has to be cut short."""
        assert run.pid and run.ready_at
        self._begin(run.ready_at)
        cost = rate_limit.RunCost(run.pid, self.target.pid, pausing=self._pauses)
        while True:
            own_cpu, age = time.thread_time(), time.monotonic() - run.ready_at
            self._read_target()
            is_stuck = self._pauses and self._stalls.check()
            self._spent_seconds = cost.read(age)
            own_cpu = time.thread_time() - own_cpu
            if run.stopping.is_set() or self._stop.is_set():
                return False
            has_called_exec = procfs.image_id(self.target.pid) not in (self._image, None)
            if is_stuck or has_called_exec or self._limit.is_exceeded(age, self._spent_seconds):
                return True
            await first_of(run.stopping, self._stop, timeout=max(_READING_SECONDS, own_cpu / _READING_SHARE))

    async def _end_run(self, run: SupervisedChild) -> None:
        """While py-spy waits for a stuck thread it holds the others and ignores SIGINT, so it is killed."""
        run.stop()
        if self._pauses and run.pid:
            await self._stalls.wait(run.done)
            if not run.done.is_set():
                with suppress(ProcessLookupError):
                    os.kill(run.pid, signal.SIGKILL)
        await run.done.wait()
        if self._stalls.is_stuck:
            self._capture.add_pause(self.target, self._stalls.longest_seconds)

    async def _read_output(self, run: SupervisedChild) -> PySpyOutput:
        size, limit = run.output_bytes(), self._capture.max_unpacked_bytes
        if size > limit:
            raise too_large(size, limit, "unpacked")
        if run.ready_at and run.stopped_at and size:
            with suppress(ValueError):
                return await asyncio.to_thread(parse_recording, run.output(), run.text)
        if self._stalls.is_stuck:
            raise unsafe_to_pause(self.target.pid, long_pauses.REASON)
        raise failure(self.target, run)

    def _begin(self, moment: float) -> None:
        if self.began_at is None:
            self._cpu_at_start = procfs.cpu_seconds(self.target.pid)
        super()._begin(moment)

    def _read_target(self) -> None:
        self._watch.read()
        now = procfs.cpu_seconds(self.target.pid)
        if now is not None and self._cpu_at_start is not None:
            self.process.cpu_seconds = round(max(now - self._cpu_at_start, self.process.cpu_seconds or 0), 6)
