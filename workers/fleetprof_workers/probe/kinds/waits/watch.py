"""Watches a process's threads through the kernel's counts, which neither pauses nor wakes them."""

import time
from typing import NamedTuple

from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.model import FullPipe, ProfiledProcess, Thread, ThreadMovement
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.kinds.waits.polling import Poller
from fleetprof_workers.probe.linux import pipes, procfs, sockets
from fleetprof_workers.probe.preflight import policy
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.supervised.runner import first_of

_READING_SECONDS = 0.05
_MAX_READINGS = 40
# Between two readings we rest for at least this many times as long as one takes.
_REST_RATIO = 20
# Following a thread's system calls costs more than reading its counts.
_MAX_POLLERS = 256
# If the other threads use this share of a core, a thread that wakes often has to wait for the GIL.
_SHARED_GIL_CPU = 0.01


class _Counts(NamedTuple):
    # As the agent sees it. A thread has another id in its own PID namespace.
    thread_id: int
    cpu_seconds: float
    sleeps: int
    is_running: bool


class Watch:
    """It counts only between `resume` and `pause`, so that a sampler's own stops can be left out."""

    def __init__(self, capture: Capture, target: TargetProcess) -> None:
        self._capture, self._target = capture, target
        self.seconds = 0.0
        self._progress: dict[int, ThreadMovement] = {}
        self._counts: dict[int, _Counts] = {}
        self._pollers: dict[int, Poller] = {}
        self._first_threads: set[int] = set()
        self._began_at = self._resumed_at = 0.0
        self._writers: set[pipes.Writer] | None = None

    def resume(self) -> None:
        counts = self._read()
        # A thread that is running may only be going back to sleep after a sampler's stop.
        self._counts = {id: now._replace(sleeps=now.sleeps + now.is_running) for id, now in counts.items()}
        self._resumed_at = time.monotonic()
        if self._writers is None:
            self._began_at, self._first_threads = self._resumed_at, set(counts)
            self._writers = pipes.blocked_writers(self._target.pid)

    def pause(self) -> None:
        """Without a `resume` between two calls, the second goes on from the first."""
        before, self._counts = self._counts, self._read()
        then_at, self._resumed_at = self._resumed_at, time.monotonic()
        self.seconds += self._resumed_at - then_at
        for inner_id, now in self._counts.items():
            # A new thread's counts began at zero.
            then = before.get(inner_id, _Counts(0, 0.0, 0, is_running=False))
            progress = self._progress.setdefault(inner_id, ThreadMovement(cpu_seconds=0.0, wakeups=0))
            progress.cpu_seconds = round(progress.cpu_seconds + max(now.cpu_seconds - then.cpu_seconds, 0), 6)
            progress.wakeups += max(now.sleeps - then.sleeps, 0)
        if self._writers:
            self._writers &= pipes.blocked_writers(self._target.pid)

    async def run_for(self, seconds: float) -> None:
        """Resumes, reads now and then, and pauses. It ends early if the capture is stopped."""
        self.resume()
        deadline = time.monotonic() + seconds
        rest = least = max(_READING_SECONDS, seconds / _MAX_READINGS)
        while True:
            await first_of(self._capture.stop, timeout=max(min(rest, deadline - time.monotonic()), 0.0))
            began = time.monotonic()
            self.pause()
            if self._capture.stop.is_set() or time.monotonic() >= deadline:
                return
            rest = max(least, _REST_RATIO * (time.monotonic() - began))

    @property
    def sees_full_pipe(self) -> bool:
        return bool(self._writers)

    def has_woken(self, thread: Thread) -> bool:
        progress = self._progress.get(thread.thread_id)
        return progress is None or progress.wakeups > 0

    def cpu_of_old_threads(self) -> dict[int, float]:
        """By thread, for those that were there when the watch began."""
        return {id: each.cpu_seconds for id, each in self._progress.items() if id in self._first_threads}

    def may_be_stuck(self, thread: Thread) -> bool:
        poller = self._pollers.get(thread.thread_id)
        return not self.has_woken(thread) or bool(poller and poller.may_only_poll)

    def add_to(self, process: ProfiledProcess) -> None:
        process.watched_seconds = round(self.seconds, 3)
        threads = [thread for thread in process.threads if thread.thread_id in self._counts]
        polling, full_pipes = self._polling_threads(), self._full_pipes(threads)
        for thread in threads:
            thread.progress = self._progress[thread.thread_id]
            thread.progress.polls = thread.thread_id in polling
            thread.full_pipe = full_pipes.get(thread.thread_id)

    def _polling_threads(self) -> set[int]:
        pollers = {
            id: poller
            for id, poller in self._pollers.items()
            if id in self._progress and self._progress[id].wakeups and poller.stayed_in_one_wait
        }
        files = {file for poller in pollers.values() for file in poller.files}
        span = time.monotonic() - self._began_at
        is_quiet = {file: seconds >= span for file, seconds in sockets.quiet_seconds(files).items()}
        spare = sum(each.cpu_seconds for each in self._progress.values()) - _SHARED_GIL_CPU * self.seconds
        return {
            id
            for id, poller in pollers.items()
            if poller.woke_only_by_timer(is_quiet, shares_gil=spare > self._progress[id].cpu_seconds)
        }

    def _full_pipes(self, threads: list[Thread]) -> dict[int, FullPipe]:
        """By the thread's id in its own PID namespace."""
        if not self._writers:
            return {}
        capture = self._capture
        by_id = {self._counts[thread.thread_id].thread_id: thread for thread in threads}
        stacks = {id: capture.profile.frames_of(each.dump.stack) for id, each in by_id.items() if each.dump}
        waiting = pipes.waiting_threads(
            self._target.pid,
            self._writers,
            asleep={id for id in stacks if not self.has_woken(by_id[id])},
            awaiting_child={id for id, stack in stacks.items() if classify(stack).wait == "child"},
        )
        return {
            by_id[id].thread_id: FullPipe(
                pid=writer.pid,
                command=policy.shown_command(capture.node.settings, writer.pid),
                descriptor=writer.descriptor,
            )
            for id, writer in waiting.items()
        }

    def _read(self) -> dict[int, _Counts]:
        pid, counts = self._target.pid, {}
        for thread_id in procfs.thread_ids(pid):
            counted_at = time.monotonic()
            status, schedule = procfs.status(pid, thread_id), procfs.schedule(pid, thread_id)
            if schedule and "voluntary_ctxt_switches" in status:
                inner_id = int(status.get("NSpid", str(thread_id)).split()[-1])
                sleeps, is_running = int(status["voluntary_ctxt_switches"]), status["State"].startswith("R")
                counts[inner_id] = _Counts(thread_id, schedule.cpu_seconds, sleeps, is_running)
                if poller := self._poller(inner_id, thread_id):
                    poller.read(sleeps, schedule.cpu_seconds, counted_at)
        return counts

    def _poller(self, inner_id: int, thread_id: int) -> Poller | None:
        # A sampled capture is read only at its two ends, which is too little. A new thread has moved.
        is_wanted = self._capture.options.kind == "stacks" and not self._began_at
        if is_wanted and len(self._pollers) < _MAX_POLLERS:
            self._pollers[inner_id] = Poller(self._target.pid, thread_id)
        return self._pollers.get(inner_id)
