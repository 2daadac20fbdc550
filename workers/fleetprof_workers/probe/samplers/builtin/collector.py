"""Directs a reader that samples one process, and starts another if it dies or the process calls exec."""

import asyncio

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof_workers.probe.capture.budget import AUTO_RATE, PAUSE_SHARE
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import Collector, Unsupported, unsafe_to_pause
from fleetprof_workers.probe.samplers.builtin import jobs, native_frames, quality, replies, results
from fleetprof_workers.probe.samplers.builtin.parts import SampledPart
from fleetprof_workers.probe.samplers.builtin.pool import Reader, ReaderLost, ReaderPool
from fleetprof_workers.probe.samplers.builtin.reader.messages import SamplingLimits

# What a capture may take unless it asks for a rate: of the target's time, and of a core.
_DEFAULT_DELAY_SHARE = 0.02
_DEFAULT_CORES = 0.15
# What a tick is taken to cost until it has been measured.
_TICK_SECONDS = 0.0005
_MAX_FAILURES = 3


class PartsCollector(Collector):
    """A process's samples, in one part for each reader and each program that the process ran."""

    def __init__(self, capture: Capture, target: TargetProcess, stop: asyncio.Event) -> None:
        super().__init__(capture, target, stop)
        self._parts: list[SampledPart] = []

    @property
    def has_samples(self) -> bool:
        return bool(self._parts)

    def prepend(self, parts: list[SampledPart]) -> None:
        """Adds parts from the flight recorder."""
        self._parts[:0] = parts
        self.began_at, self.ended_at = parts[0].since, self._parts[-1].until
        self._capture.began_at(self.began_at)

    def finish(self) -> None:
        results.add_samples(self._capture, self.process, self._parts)
        quality.add_warnings(self._capture, self.process, self._parts)
        replies.add_rank(self._capture, self.target, self.process, self._parts[-1].dumped)
        native = [report for part in self._parts for report in part.native]
        native_frames.add_warnings(self._capture, self.process.pid, native)
        # Threads have their first dump, and tasks are as at the end.
        awaited = next((part.dumped["resources"] for part in self._parts if "resources" in part.dumped), [])
        if report := replies.joined([report for part in self._parts for report in part.event_loops]):
            replies.add_event_loops(self._capture, self.process, report)
            if snapshot := report["tasks"]:
                awaited = awaited + [each for each in snapshot["resources"] if each["waiting_tasks"]]
        self.process.resources = replies.resources_of(awaited)


class BuiltinCollector(PartsCollector):
    def __init__(
        self, pool: ReaderPool, capture: Capture, target: TargetProcess, stop: asyncio.Event
    ) -> None:
        super().__init__(capture, target, stop)
        self._pool = pool
        self._may_pause = capture.options.must_pause and not capture.options.tasks
        default_rate = quality.TASKS_RATE if capture.options.tasks else AUTO_RATE
        self._rate = min(capture.options.rate or default_rate, capture.node.settings.max_rate)

    async def run(self, duration: float, lock: int) -> None:
        capture, target = self._capture, self.target
        if self._may_pause and (reason := target.reason_not_to_pause()):
            raise unsafe_to_pause(target.pid, reason)
        try:
            await self._record_in_parts(duration, lock)
        except FleetprofError as error:
            self._end_early(error)
        except Unsupported as error:
            if not self.has_samples:
                raise
            self._end_early(
                FleetprofError(ErrorCode.PROFILER_FAILED, f"Pid {target.pid} can't be read: {error}.")
            )
        finally:
            capture.node.budget.release(self)

    async def _record_in_parts(self, duration: float, lock: int) -> None:
        failures, has_called_exec = 0, False
        while not self._stop.is_set() and (left := self._seconds_left(duration)) > 0:
            try:
                if not await self._record(left, lock):
                    return
                has_called_exec = True
            except Unsupported:
                # Its interpreter may still be starting. The probe below waits for that, or raises this again.
                failures += 1
                if failures > _MAX_FAILURES:
                    raise
            except ReaderLost as error:
                failures += 1
                if failures > _MAX_FAILURES:
                    raise jobs.lost(self.target, error) from None
                self._capture.warn(
                    WarningCode.SAMPLING_ERRORS,
                    f"The process that was reading pid {self.target.pid} {error}, and was replaced. "
                    "Its last second of samples may be missing.",
                )
            if not self.target.is_alive():
                raise checks.exited(self.target)
            # It may have called exec, even more than once. The new program has to pass the checks too.
            settings, pid = self._capture.node.settings, self.target.pid
            await jobs.probe(self._pool, checks.admit(settings, pid), after_exec=has_called_exec)
            self.target = checks.admit(settings, pid)

    def _cores(self, demand: float) -> float:
        limit = 1.0 if self._capture.options.rate else _DEFAULT_CORES
        return min(limit, self._capture.node.budget.claim(self, min(demand, limit)))

    def _limits(self) -> SamplingLimits:
        options, max_pause = self._capture.options, self._capture.node.settings.max_pause
        with_rate = max_pause if options.must_pause else PAUSE_SHARE
        delay_share = with_rate if options.rate or options.native else _DEFAULT_DELAY_SHARE
        return SamplingLimits(
            rate=self._rate,
            delay_share=min(delay_share, max_pause),
            cores=self._cores(self._rate * _TICK_SECONDS),
            prefers_rate=bool(options.rate) and not options.must_pause,
        )

    async def _record(self, seconds: float, lock: int) -> bool:
        """One reader's job. Returns whether the process has called exec."""
        options = self._capture.options
        job = jobs.job_for(self.target, "record") | {"kind": options.kind, "tasks": options.tasks}
        job.update({"may_pause": self._may_pause, "duration": seconds, "limits": self._limits()})
        native_frames.ask_for(job, self._capture, self.target)
        async with self._pool.running(job, lock) as reader:
            stopping = asyncio.create_task(self._pass_on_stop(reader))
            try:
                return await self._collect(reader, job["limits"]["cores"])
            finally:
                stopping.cancel()

    async def _pass_on_stop(self, reader: Reader) -> None:
        await self._stop.wait()
        reader.send({"stop": True})

    async def _collect(self, reader: Reader, cores: float) -> bool:
        capture, part = self._capture, None
        while True:
            message = await reader.receive()
            if "failure" in message:
                raise jobs.error_of(message, self.target)
            if part is None:
                part = SampledPart(message, capture.options.kind, capture.samples)
                self.target.python = message["python"]
                self.process.python = self.target.python_build
                continue
            if not part.intervals:
                self._parts.append(part)
                self._begin(message["since"])
            capture.add_pause(self.target, message["counts"]["paused_seconds"])
            part.add_stacks(message)
            part.add_samples(message)
            self.ended_at = message["until"]
            if message["end"]:
                return bool(message["end"] == "exec")
            # An update wakes the reader, perhaps on the target's core.
            if (allowed := self._cores(message["demand"])) != cores:
                reader.send({"cores": (cores := allowed)})
