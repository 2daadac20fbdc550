"""Samples a process's threads. Each tick reads only the threads that have run since the last.

A reader's code runs several times slower just after a sleep, with cold caches. So a tick only copies stacks,
and the rest is done for several ticks at once, in `_flush`.
"""

import os
import time
from contextlib import suppress
from typing import Literal, NamedTuple

from fleetprof_workers.agent.cpython.code import Frame
from fleetprof_workers.agent.cpython.memory import BadRead
from fleetprof_workers.agent.linux import scheduler
from fleetprof_workers.agent.linux.activity import activity_of
from fleetprof_workers.agent.linux.scheduler import Position
from fleetprof_workers.agent.samplers.builtin.reader.loop_watch import Loops
from fleetprof_workers.agent.samplers.builtin.reader.messages import Progress
from fleetprof_workers.agent.samplers.builtin.reader.reports import Reports
from fleetprof_workers.agent.samplers.builtin.reader.target import Reading, Thread
from fleetprof_workers.agent.samplers.builtin.reader.tracks import Track

# A thread that hasn't run for this many ticks is parked. Only so many of those are checked at each tick.
_PARKED_AFTER_TICKS = 50
_PARKED_PER_TICK = 16
# A tick that is this late comes when the running thread sleeps or uses up its slice, which biases the sample.
LATE_SECONDS = 0.0005


class _Sample(NamedTuple):
    track: Track
    # None if the thread counts for no stack from this tick on.
    reading: Reading | None
    counts_as_cpu: bool
    # The first tick that it stands for, that tick's time, and the seconds that it stands for.
    tick: int
    at: float
    seconds: float


class Sampling:
    """`kinds` is one kind, or `cpu` and `wall` together. The caller decides when to tick."""

    def __init__(self, loops: Loops, kinds: set[str], survey_seconds: float, *, may_pause: bool) -> None:
        process = loops.process
        self._process, self._loops, self.may_pause = process, loops, may_pause
        self._wants_cpu, self._only_cpu, self._only_gil = "cpu" in kinds, kinds == {"cpu"}, kinds == {"gil"}
        self._survey_seconds = survey_seconds
        self._active: dict[Thread, Track] = {}
        self._parked: dict[Thread, Track] = {}
        self._exited: list[Track] = []
        self._parked_queue: list[Track] = []
        self._parked_period = 1
        self._undecoded: list[_Sample] = []
        self._must_flush = False
        self._outside_loops: set[int | None] = set()
        # Set once the process has exited, or runs another program.
        self.end: Literal["exited", "exec"] | None = None
        self._task_folder = os.open(f"/proc/{process.pid}/task", os.O_RDONLY)
        self._thread_count = self._tick = 0
        self._any_has_run = True
        for thread in process.threads.values():
            with suppress(ProcessLookupError):
                # It is parked unless it is seen to run.
                self._active[thread] = Track(thread, thread.schedstat(), last_ran_tick=-_PARKED_AFTER_TICKS)
        self.reports = Reports(process.pid)
        self._survey_due_at = self.reports.since
        self._cpu_at_sleep = 0.0
        self._arrival: float | None = None

    def close(self) -> None:
        os.close(self._task_folder)

    @property
    def ticks_to_check_all(self) -> int:
        """Within so many ticks, every thread that has run is read."""
        return len(self._parked) // _PARKED_PER_TICK + 1

    def is_still(self) -> bool:
        """Whether none of the threads that have run lately has run since the last tick."""
        try:
            for track in self._active.values():
                if not (track.is_settled and track.thread.schedstat() == track.schedstat):
                    return False
        except ProcessLookupError:
            return False
        return True

    def tick(self, at: float, seconds: float, own_cpu_at_sleep: float) -> None:
        """Takes a sample that stands for `seconds` from `at` on."""
        self._cpu_at_sleep, self._arrival = own_cpu_at_sleep, None
        paused_before = self._process.paused_seconds
        for track in list(self._active.values()):
            self._sample(track, at, seconds)
        if self._parked:
            self._sample_parked(at, seconds)
        # The folder has a link for each thread. An exit resets our count, in case another replaced it.
        if (count := os.fstat(self._task_folder).st_nlink) != self._thread_count:
            self._thread_count = count
            self._sample_new_threads(at, seconds)
        self._tick += 1
        counts = self.reports.counts
        counts["ticks"] += 1
        counts["paused_seconds"] += self._process.paused_seconds - paused_before
        if not self.may_pause:
            counts["nonpausing_ticks"] += 1
            counts["nonpausing_seconds"] += seconds
        if (now := time.monotonic()) >= self._survey_due_at:
            self._survey_due_at = max(self._survey_due_at + self._survey_seconds, now)
            self._survey()
        elif self._must_flush:
            self._flush()

    def skip(self, ticks: int) -> None:
        """Counts ticks at which the process is known not to have run."""
        self._tick += ticks
        self.reports.counts["ticks"] += ticks

    def _sample_new_threads(self, at: float, seconds: float) -> None:
        for thread in self._process.list_threads():
            # A thread that starts during the recording has spent all of its time in it.
            track = self._active[thread] = Track(thread, b"0 0 0", last_ran_tick=self._tick)
            self._sample(track, at, seconds)

    def _sample_parked(self, at: float, seconds: float) -> None:
        """Each is checked once in `_parked_period` ticks, so a sample of it stands for as many."""
        if not self._parked_queue:
            self._parked_queue = list(self._parked.values())
            self._parked_period = -(-len(self._parked) // _PARKED_PER_TICK)
        for track in self._parked_queue[:_PARKED_PER_TICK]:
            if track.thread in self._parked:
                self._sample(track, at, seconds, self._parked_period)
        del self._parked_queue[:_PARKED_PER_TICK]

    def _sample(self, track: Track, at: float, seconds: float, ticks: int = 1) -> None:
        thread, tick = track.thread, self._tick
        try:
            if track.is_settled and thread.schedstat() == track.schedstat:
                if tick - track.last_ran_tick > _PARKED_AFTER_TICKS and thread in self._active:
                    self._parked[thread] = self._active.pop(thread)
                return
            # Before looking at it, so that this doesn't delay the sample.
            if thread.stops_in_a_row:
                self._process.rehearse(thread)
            position = thread.position()
            if position.state in "ZX":
                raise ProcessLookupError
            if tick or position.state == "R":
                track.last_ran_tick = tick
            if thread in self._parked:
                self._active[thread] = self._parked.pop(thread)
            track.note(position)
            self._any_has_run = True
            thread.stops_in_a_row = thread.stops_in_a_row + 1 if position.on_core and self.may_pause else 0
            has_core = self._wants_cpu and (position.on_core or self._was_just_preempted(thread, position))
            if has_core or not self._only_cpu:
                reading, earlier = self._read(track, position), ticks - 1
                # If it has been to sleep since, a CPU sample would fall on the line that it sleeps on.
                as_cpu = has_core and reading is not None and not reading.has_switched
                self._undecoded.append(
                    _Sample(track, reading, as_cpu, tick - earlier, at - earlier * seconds, ticks * seconds)
                )
        except ProcessLookupError:
            self._undecoded.append(_Sample(track, None, False, tick, at, seconds))
            self._process.forget(thread)
            self._exited.append((self._active if thread in self._active else self._parked).pop(thread))
            track.has_exited, self._thread_count = True, 0
            self._must_flush |= not self._active

    def _was_just_preempted(self, thread: Thread, position: Position) -> bool:
        """Whether it had this core until we woke. Other runnable threads are only waiting for a core."""
        if position.state != "R" or not thread.is_on_our_core():
            return False
        if (last_ran_at := thread.last_ran_at()) is None:
            # There is no telling, so the profile is marked as approximate.
            self.reports.counts["late_ticks"] += 1
        else:
            self._arrival = self._arrival or scheduler.own_arrival(self._cpu_at_sleep)
            if last_ran_at < self._arrival:
                return False
        self.reports.counts["shared_core_samples"] += 1
        return True

    def _read(self, track: Track, position: Position) -> Reading | None:
        counts = self.reports.counts
        counts["reads"] += 1
        try:
            reading = self._process.read(track.thread, position, may_pause=self.may_pause)
        except BadRead:
            counts["failed_reads"] += 1
            track.is_settled, self._must_flush = False, True
            return None
        counts["torn_reads"] += reading.torn
        if reading.position is not position:
            track.note(reading.position)
        # Only a CPU profile counts a thread that has no Python code.
        if not (reading.holds_gil if self._only_gil else reading.copies or self._wants_cpu):
            return None
        # A new thread's name is read at once too, since it may soon exit.
        self._must_flush |= not (track.has_samples and reading.can_wait)
        return reading

    def _flush(self) -> None:
        process, samples = self._process, self._undecoded
        self._undecoded, self._must_flush = [], False
        if not (self.end or process.runs_same_program()):
            self.end = "exec" if process.is_alive() else "exited"
        if self.end == "exec":
            # Some may be of the new program, which has yet to pass the agent's checks.
            return
        stacks = iter(process.decode([sample.reading for sample in samples if sample.reading]))
        unnamed = {sample.track for sample in samples if sample.reading and not sample.track.has_samples}
        for track, reading, counts_as_cpu, tick, at, seconds in samples:
            frames = next(stacks) if reading else None
            if reading and frames is None:
                self.reports.counts["failed_reads"] += 1
                track.is_settled = False
            stack = None if frames is None else self.reports.numbers.number(frames)
            if frames and track.thread not in self._loops.watches and stack not in self._outside_loops:
                self._note_loop(track.thread, frames, stack)
            if not self._only_cpu:
                track.stay_in(stack if reading and reading.copies else None, tick, at)
            if counts_as_cpu and stack is not None:
                track.add_cpu_sample(stack, seconds)
            track.has_samples |= stack is not None
        self._read_names(unnamed)

    def _note_loop(self, thread: Thread, frames: list[Frame], stack: int | None) -> None:
        if not self._loops.notice(thread, frames):
            self._outside_loops.add(stack)

    def _read_names(self, tracks: set[Track]) -> None:
        with suppress(ProcessLookupError, PermissionError):
            names = self._process.names([track.thread for track in tracks]) if tracks else {}
            for track in tracks:
                track.name = names.get(track.thread, track.name)

    def _survey(self) -> None:
        """Reads what each thread waits for, and whether one has entered another interpreter."""
        process = self._process
        if self._any_has_run or self._undecoded:
            self._any_has_run = False
            self._flush()
            with suppress(BadRead, ProcessLookupError, PermissionError):
                process.match_states()
        for track in (*self._active.values(), *self._parked.values()):
            if track.activity_is_stale:
                track.activity = activity_of(
                    process.pid, track.thread.thread_id, track.state, process.gil_addresses
                )
                track.activity_is_stale = False
            if track.activity:
                track.readings[track.activity] = track.readings.get(track.activity, 0) + 1

    def restart_numbering(self) -> None:
        """The next message, with those that follow it, can then be read without the earlier ones."""
        numbers = self.reports.numbers
        stacks = numbers.restart()
        for track in (*self._active.values(), *self._parked.values()):
            if track.stack is not None:
                track.stack = numbers.number(stacks[track.stack])
        self._outside_loops.clear()

    def progress(self, until: float, *, is_last: bool = False) -> Progress:
        self._flush()
        tracks = [*self._active.values(), *self._parked.values()]
        if not self.end:
            # A thread has no name yet as it starts, and may later rename itself.
            self._read_names({t for t in tracks if t.has_samples and (is_last or t.has_run_since_report)})
        if is_last and not self.end:
            for track in tracks:
                with suppress(ProcessLookupError):
                    track.schedstat = track.thread.schedstat()
        reported, self._exited = [*self._exited, *tracks], []
        threads = [track.take_progress(self._tick, until) for track in reported]
        return self.reports.take(until, threads, (self.end or "done") if is_last else None)
