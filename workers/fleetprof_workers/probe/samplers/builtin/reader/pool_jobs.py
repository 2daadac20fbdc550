"""What a pool's threads do for the tasks that await them, such as a synchronous view."""

from contextlib import suppress
from typing import NamedTuple

from fleetprof.profile.meaning.known_frames import roles
from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.requests.reader import RequestFacts
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess
from fleetprof_workers.probe.samplers.builtin.reader.peers import ObservedWait
from fleetprof_workers.probe.samplers.builtin.reader.threads import InspectedThread
from fleetprof_workers.probe.samplers.builtin.reader.waits import WaitReader

_MAX_THREADS = 128


class PoolJob(NamedTuple):
    # The address of the task that awaits it.
    task: int
    request: RequestFacts | None
    # Those that the pool has called.
    frames: tuple[Frame, ...]
    wait: ObservedWait | None

    def is_for(self, request: RequestFacts | None) -> bool:
        """A task's address may have gone to another request's task by the time that the thread is read."""
        return bool(
            request
            and self.request
            and (request.route, request.serial) == (self.request.route, self.request.serial)
        )


class PoolJobs:
    def __init__(self, process: InspectedProcess, waits: WaitReader) -> None:
        self._process, self._waits = process, waits
        # A thread with the same schedstat has not run, so it is not read again.
        self._known: dict[InspectedThread, tuple[bytes, PoolJob | None]] = {}

    def read(self) -> dict[int, PoolJob]:
        """By their tasks."""
        known, self._known = self._known, {}
        threads = [
            each for each in self._process.threads.values() if each.states and each.thread_id != each.pid
        ]
        for thread in threads[:_MAX_THREADS] if self._process.requests.has_async_server else ():
            with suppress(BadRead, ProcessLookupError):
                schedstat, job = known.get(thread, (b"", None))
                is_same = schedstat == thread.schedstat() and not (job and job.wait and job.wait.is_pending)
                self._known[thread] = (schedstat, job) if is_same else self._read(thread)
        return {job.task: job for _, job in self._known.values() if job}

    def _read(self, thread: InspectedThread) -> tuple[bytes, PoolJob | None]:
        process = self._process
        reading = process.read(thread, thread.position())
        task = process.requests.awaiter_of(reading.copies[-1]) if reading.copies else 0
        wait = self._waits.of_thread(thread, reading) if task else None
        schedstat = b"" if reading.position.state == "R" else reading.position.schedstat
        (frames,) = process.decode([reading]) if task else [None]
        if not frames:
            return schedstat, None
        # Its job may have ended while its future was being read.
        if reading.position.state != "R" and thread.schedstat() != schedstat:
            return b"", None
        start = next(
            (at for at, frame in enumerate(frames) if not roles(frame).isdisjoint(("worker", "request"))), 0
        )
        return schedstat, PoolJob(task, reading.request, tuple(frames[start + 1 :]), wait)
