"""Watches a process's threads through the kernel's counts, which neither pauses nor wakes them."""

import time
from typing import NamedTuple

from fleetprof.profile.frames.waits import polls_subprocess
from fleetprof.profile.model import FullPipe, Process, Profile, Progress, Thread
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.linux import pipes, procfs
from fleetprof_workers.agent.preflight import policy
from fleetprof_workers.agent.process.target import Target


class _Counts(NamedTuple):
    # As the agent sees it. A thread has another id in its own PID namespace.
    thread_id: int
    cpu_seconds: float
    sleeps: int
    is_running: bool

    def slept_until(self, later: "_Counts") -> bool:
        return self == later and not self.is_running


class Watch:
    """It counts only between `resume` and `pause`, so that a sampler's own stops can be left out."""

    def __init__(self, capture: Capture, target: Target) -> None:
        self._capture, self._target = capture, target
        self.seconds = 0.0
        self._progress: dict[int, Progress] = {}
        self._counts: dict[int, _Counts] = {}
        # For how long each thread has not woken, up to the last reading.
        self._asleep_seconds: dict[int, float] = {}
        self._resumed_at = 0.0
        self._writers: set[pipes.Writer] | None = None

    def resume(self) -> None:
        before, counts = self._counts, self._read()
        self._asleep_seconds = {
            id: seconds for id, seconds in self._asleep_seconds.items() if before.get(id) == counts.get(id)
        }
        # A thread that is running may only be going back to sleep after a sampler's stop.
        self._counts = {id: now._replace(sleeps=now.sleeps + now.is_running) for id, now in counts.items()}
        self._resumed_at = time.monotonic()
        if self._writers is None:
            self._writers = pipes.blocked_writers(self._target.pid)

    def pause(self) -> None:
        """Without a `resume` between two calls, the second goes on from the first."""
        before, self._counts = self._counts, self._read()
        then_at, self._resumed_at = self._resumed_at, time.monotonic()
        seconds = self._resumed_at - then_at
        self.seconds += seconds
        for inner_id, now in self._counts.items():
            # A new thread's counts began at zero.
            then = before.get(inner_id, _Counts(0, 0.0, 0, is_running=False))
            progress = self._progress.setdefault(inner_id, Progress(cpu_seconds=0.0, wakeups=0))
            progress.cpu_seconds = round(progress.cpu_seconds + max(now.cpu_seconds - then.cpu_seconds, 0), 6)
            progress.wakeups += max(now.sleeps - then.sleeps, 0)
            asleep = self._asleep_seconds.get(inner_id, 0.0) + seconds if then.slept_until(now) else 0.0
            self._asleep_seconds[inner_id] = asleep
            progress.asleep_seconds = max(progress.asleep_seconds, round(asleep, 3))
        if self._writers:
            self._writers &= pipes.blocked_writers(self._target.pid)

    @property
    def sees_full_pipe(self) -> bool:
        return bool(self._writers)

    def has_woken(self, thread: Thread) -> bool:
        progress = self._progress.get(thread.thread_id)
        return progress is None or progress.wakeups > 0

    def add_to(self, process: Process) -> None:
        process.watched_seconds = round(self.seconds, 3)
        for thread in process.threads:
            if thread.thread_id in self._counts:
                thread.progress = self._progress[thread.thread_id]
                thread.full_pipe = self._full_pipe(self._capture.profile, thread)

    def _full_pipe(self, profile: Profile, thread: Thread) -> FullPipe | None:
        if not (self._writers and thread.dump):
            return None
        for writer in sorted(self._writers, key=lambda writer: writer[:2]):
            blocks = pipes.waits_for(self._target.pid, self._counts[thread.thread_id].thread_id, writer)
            if (blocks and not self.has_woken(thread)) or polls_subprocess(
                profile.frames_of(thread.dump.stack)
            ):
                child = Target(writer.pid, 0, self._target.uid, procfs.arguments(writer.pid), None)
                is_shown = policy.allows(self._capture.node.settings, child)
                command = child.command if is_shown else ""
                return FullPipe(pid=writer.pid, command=command, descriptor=writer.descriptor)
        return None

    def _read(self) -> dict[int, _Counts]:
        pid, counts = self._target.pid, {}
        for thread_id in procfs.thread_ids(pid):
            status, schedule = procfs.status(pid, thread_id), procfs.schedule(pid, thread_id)
            if schedule and "voluntary_ctxt_switches" in status:
                inner_id = int(status.get("NSpid", str(thread_id)).split()[-1])
                sleeps, is_running = int(status["voluntary_ctxt_switches"]), status["State"].startswith("R")
                counts[inner_id] = _Counts(thread_id, schedule.cpu_seconds, sleeps, is_running)
        return counts
