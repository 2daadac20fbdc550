"""Samples one process in a series of py-spy runs. The mode and rate of each follow the measured cost."""

import asyncio
import math
import os
import signal
import time
from contextlib import suppress

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.profile.result import too_large
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.preflight import checks
from fleetprof_workers.agent.process.target import Target
from fleetprof_workers.agent.samplers import accuracy
from fleetprof_workers.agent.samplers.base import Recorder, unsafe_to_pause
from fleetprof_workers.agent.samplers.pyspy import program, results, stalls
from fleetprof_workers.agent.samplers.pyspy.cost_meter import Cost, CostMeter, RunCost
from fleetprof_workers.agent.samplers.pyspy.dump import build_threads
from fleetprof_workers.agent.samplers.pyspy.event_loops import add_event_loops
from fleetprof_workers.agent.samplers.pyspy.failures import failure
from fleetprof_workers.agent.samplers.pyspy.output import parse_recording
from fleetprof_workers.agent.samplers.pyspy.planner import Plan, Planner, estimate_cost
from fleetprof_workers.agent.samplers.pyspy.program import PySpy
from fleetprof_workers.agent.samplers.pyspy.segment import RecordedSegment, count_ticks
from fleetprof_workers.agent.samplers.pyspy.threads import ThreadWatch
from fleetprof_workers.agent.supervised.runner import Child, first_of

_READING_SECONDS = 0.1
# The share of a core for reading thread states. A process with many threads is read less often.
_READING_SHARE = 0.01
# A change of plan this near the end would lose more than it gains.
_MIN_SEGMENT_SECONDS = 0.5
_SETTLE_SECONDS = 1.0
# py-spy keeps every sample in memory until it ends, so a long capture is taken in pieces.
_MAX_SEGMENT_SECONDS = 60.0


class PySpyRecorder(Recorder):
    def __init__(self, pyspy: PySpy, capture: Capture, target: Target, stop: asyncio.Event) -> None:
        super().__init__(capture, target, stop)
        self._pyspy, self._node = pyspy, capture.node
        self._planner = Planner(capture.options, self._node.settings.max_rate, self._node.settings.max_pause)
        self._cost = 0.0
        self._cost_has_jumped = False
        self._spent_seconds = 0.0
        self._image = procfs.image_id(target.pid)
        self._may_pause = True
        patience = stalls.TOLERATED_SECONDS if self._capture.options.must_pause else stalls.BRIEF_SECONDS
        self._stalls = stalls.StallWatch(target.pid, patience)
        self._cpu_at_start: float | None = None
        self.watch = ThreadWatch(target)
        self.segments: list[RecordedSegment] = []
        # By pthread id, read while the target is still alive.
        self.kernel_ids: dict[int, int] = {}

    @property
    def has_samples(self) -> bool:
        return bool(self.segments)

    def finish(self) -> None:
        capture, process = self._capture, self.process
        results.add_samples(capture, self.target, process, self.segments, self.watch, self.kernel_ids)
        if not all(segment.plan.pausing for segment in self.segments):
            accuracy.warn_torn(capture, process)
        accuracy.warn_about_cost(
            capture, process, paused_seconds=sum(s.paused_seconds for s in self.segments)
        )
        errors, ticks = (
            sum(counts)
            for counts in zip(*((s.recording.errors, s.ticks) for s in self.segments), strict=True)
        )
        accuracy.warn_about_errors(capture, process, errors, ticks)
        lacks_rights = self._pyspy.lacks_rights_for(self.target)
        results.warn_about_totals(capture, process, self.segments, lacks_rights=lacks_rights)
        add_event_loops(capture, process)

    async def run(self, duration: float, lock: int) -> None:
        try:
            await self._prepare()
            while not self._stop.is_set() and self._seconds_left(duration) > 0:
                try:
                    goes_on = await self._sample(duration, lock)
                except FleetprofError as error:
                    self._end_early(error)
                    break
                if not goes_on:
                    break
        finally:
            self._node.budget.release(self)

    async def _survey(self) -> float:
        """Dumps the threads without pausing, and returns the estimated cost of a tick in seconds."""
        options = self._capture.options
        states = self.watch.snapshot()
        dumped = (await self._pyspy.dump(self.target)).threads
        self.process.python = self.target.python_build
        known = {thread.thread_id for thread in self.process.threads}
        for one, thread in zip(dumped, build_threads(self._capture, self.watch, dumped, states), strict=True):
            self.kernel_ids[one.pthread_id] = thread.thread_id
            if thread.thread_id not in known:
                self.process.threads.append(thread)
        depths = [len(thread.frames) for thread in dumped]
        # Pausing stops native threads too, though they have no stack to read.
        depths += [0] * (len(states) - len(dumped))
        return estimate_cost(depths, gil_only=options.kind == "gil", native=options.native)

    async def _prepare(self) -> None:
        capture, target, options = self._capture, self.target, self._capture.options
        self._cost = await self._survey()
        if options.native and (why := await self._pyspy.obstacle_to_native(target)):
            raise FleetprofError(
                ErrorCode.PERMISSION_DENIED,
                f"Pid {target.pid} has no native frames, because {why}.",
                f"Ask without `native`; `fleetprof doctor --pid {target.pid}` says what the agent lacks.",
            )
        if reason := target.reason_not_to_pause():
            self._stop_pausing(reason)
            capture.warn(
                WarningCode.TARGET_STOPPED, f"Pid {target.pid} {reason}, so it was read without pausing."
            )
        elif options.sampling != "nonpausing":
            await self._stalls.is_stuck_already()

    def _stop_pausing(self, reason: str) -> None:
        if self._capture.options.must_pause:
            raise unsafe_to_pause(self.target.pid, reason)
        self._may_pause = False

    def _cores(self) -> float:
        unhindered = self._planner.plan(self._cost, math.inf, may_pause=self._may_pause)
        return self._node.budget.claim(self, unhindered.rate * self._cost)

    def _threads_to_read(self, plan: Plan) -> str:
        kind = self._capture.options.kind
        if kind != "cpu":
            return "all" if kind == "wall" else "gil"
        # Without thread states, py-spy calls every thread running. Only the GIL's holder surely is.
        return "running" if self._pyspy.sees_thread_state(self.target, pausing=plan.pausing) else "gil"

    async def _sample(self, wanted: float, lock: int) -> bool:
        """One py-spy run. True if there is more to sample."""
        if self._stalls.is_stuck:
            self._stop_pausing(stalls.REASON)
        if self.segments and (image := procfs.image_id(self.target.pid)) != self._image:
            # It has called exec. The new program has to pass the checks too.
            self.target, self._image = checks.admit(self._node.settings, self.target.pid), image
            self._cost = await self._survey()
        elif self._cost_has_jumped:
            # The measured average includes the cheaper ticks before the rise, so estimate anew.
            self._cost = max(self._cost, await self._survey())
        planned_cost, self._spent_seconds = self._cost, 0.0
        plan = self._planner.plan(self._cost, self._cores(), may_pause=self._may_pause)
        threads = self._threads_to_read(plan)
        left = self._seconds_left(wanted)
        is_last = left < _MAX_SEGMENT_SECONDS + 2
        duration = left if is_last else _MAX_SEGMENT_SECONDS
        async with self._pyspy.record(
            self.target,
            rate=plan.rate,
            duration=duration,
            pausing=plan.pausing,
            threads=threads,
            native=self._capture.options.native,
            hold=[lock],
        ) as run:
            # py-spy's first pause comes before it says that it is ready.
            await (self._stalls.wait if plan.pausing else first_of)(run.ready, run.done, self._stop)
            changing = run.ready_at is not None and await self._watch(run, plan, run.ready_at + left)
            await self._end_run(run, pausing=plan.pausing)
            if run.ready_at is None or run.stopped_at is None or not run.output_bytes():
                if self._stop.is_set():
                    return False
                if plan.pausing and self._stalls.is_stuck:
                    return self._go_on_after_loss(run)
                raise failure(self.target, run, native=self._capture.options.native)
            if run.output_bytes() > self._capture.max_unpacked_bytes:
                raise too_large(run.output_bytes(), self._capture.max_unpacked_bytes, "unpacked")
            try:
                recording = await asyncio.to_thread(parse_recording, run.output(), run.text)
            except ValueError:
                raise failure(self.target, run, native=self._capture.options.native) from None

        # `_watch` usually sets this, but is skipped if the run was stopped just as it became ready.
        self._begin(run.ready_at)
        ticks = count_ticks(program.ticks_shown(run) or 0, run.stopped_at - run.ready_at, recording)
        # A segment also stands for the gap before it, so that the weights add up to the time that passed.
        elapsed = run.stopped_at - (self.ended_at or run.ready_at)
        self.ended_at = run.stopped_at
        self.segments.append(RecordedSegment(plan, threads, elapsed, ticks, self._spent_seconds, recording))
        self._cost_has_jumped = changing and self._cost > 1.25 * planned_cost
        held_up = self._stalls.longest_seconds if plan.pausing else 0.0
        self._capture.add_pause(self.target, self.segments[-1].paused_seconds + held_up)
        return (changing or not is_last) and self.target.is_alive()

    async def _end_run(self, run: Child, *, pausing: bool) -> None:
        """While py-spy waits for a stuck thread it holds the others and ignores SIGINT, so it is killed."""
        run.stop()
        if pausing and run.pid:
            await self._stalls.wait(run.done)
            if not run.done.is_set():
                with suppress(ProcessLookupError):
                    os.kill(run.pid, signal.SIGKILL)
        await run.done.wait()

    def _go_on_after_loss(self, run: Child) -> bool:
        self._stop_pausing(stalls.REASON)
        if run.ready_at and run.stopped_at:
            self.ended_at = run.stopped_at
            lost = f"{run.stopped_at - run.ready_at:.1f} s of samples of pid {self.target.pid} were discarded"
            self._capture.warn(WarningCode.SAMPLING_ERRORS, f"{lost}, since it {stalls.REASON}.")
        return True

    def _begin(self, moment: float) -> None:
        if self.began_at is None:
            self._cpu_at_start = procfs.cpu_seconds(self.target.pid)
        super()._begin(moment)

    async def _watch(self, run: Child, plan: Plan, ends_at: float) -> bool:
        """Reads the target and py-spy while the run lasts. True if the plan has to change."""
        assert run.pid and run.ready_at
        self._begin(run.ready_at)
        expense = RunCost(run.pid, self.target.pid, pausing=plan.pausing)
        meter = CostMeter(plan.rate, self._cost, time.monotonic())
        while True:
            spent = time.thread_time()
            self._read_target()
            stuck = plan.pausing and self._stalls.check()
            self._spent_seconds = expense.read()
            spent = time.thread_time() - spent
            if run.stopping.is_set() or self._stop.is_set():
                return False
            if stuck or procfs.image_id(self.target.pid) not in (self._image, None):
                return True
            now = time.monotonic()
            measured = meter.note(now, program.ticks_shown(run) or 0, self._spent_seconds)
            if (
                self._needs_new_plan(plan, measured, now - run.ready_at)
                and ends_at - now > _MIN_SEGMENT_SECONDS
            ):
                return True
            await first_of(run.stopping, self._stop, timeout=max(_READING_SECONDS, spent / _READING_SHARE))

    def _needs_new_plan(self, plan: Plan, measured: Cost | None, age_seconds: float) -> bool:
        if plan.pausing and self._stalls.are_frequent and not self._capture.options.must_pause:
            self._may_pause = False
            return True
        if measured is None:
            return False
        self._cost = measured.likely
        # Back off after each change, or a target near a threshold would keep switching plans.
        patience = _SETTLE_SECONDS * 5 ** min(len(self.segments), 2)
        return self._planner.should_change(
            plan,
            measured,
            self._cores(),
            may_pause=self._may_pause,
            settled=age_seconds > _SETTLE_SECONDS,
            may_gain=age_seconds > patience,
        )

    def _read_target(self) -> None:
        self.watch.read()
        now = procfs.cpu_seconds(self.target.pid)
        if now is not None and self._cpu_at_start is not None:
            self.process.cpu_seconds = round(max(now - self._cpu_at_start, self.process.cpu_seconds or 0), 6)
