"""Samples a process's threads. Each tick reads only the threads that have run since the last.

A tick often runs on a core that we have taken from the target. So it leaves its copies in a backlog.
"""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.quiet import quiet_check
from fleetprof_workers.probe.cpython.repeats import Repeats
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.activity import activity_of
from fleetprof_workers.probe.linux.scheduler import SchedulerState
from fleetprof_workers.probe.samplers.builtin.reader.backlog import Backlog, Sample, SteadySamples
from fleetprof_workers.probe.samplers.builtin.reader.loop_watch import Loops
from fleetprof_workers.probe.samplers.builtin.reader.messages import SampleReport
from fleetprof_workers.probe.samplers.builtin.reader.reports import Reports
from fleetprof_workers.probe.samplers.builtin.reader.steady import (
    CLOCK_TICKS,
    SteadyBaseline,
    SteadyFacts,
    SteadyTicks,
    TickSlots,
    preempted_at,
    take_steady_ticks,
)
from fleetprof_workers.probe.samplers.builtin.reader.threads import (
    UNBROKEN_SECONDS,
    InspectedThread,
    ThreadReading,
)
from fleetprof_workers.probe.samplers.builtin.reader.tracks import Track
from fleetprof_workers.probe.samplers.builtin.reader.waits import WaitReader

# A thread that hasn't run for this many ticks is parked. Only so many of those are checked at each tick.
_PARKED_AFTER_TICKS = 50
_PARKED_PER_TICK = 16
_MAX_UNDECODED = 100
# Between looks at which libraries the process has imported. The time doubles, since imports come early.
_FIRST_LIBRARY_SECONDS, _LAST_LIBRARY_SECONDS = 1.0, 60.0


class Sampling:
    """`kinds` is one kind, or `cpu` and `wall` together. The caller decides when to tick."""

    def __init__(self, loops: Loops, kinds: set[str], survey_seconds: float, *, pause: bool = False) -> None:
        process = loops.process
        self._process, self._loops, self._cores, self._pause = process, loops, process.cores, pause
        self._wants_cpu, self._only_cpu, self._only_gil = "cpu" in kinds, kinds == {"cpu"}, kinds == {"gil"}
        process.copier.reads_gil = self._only_gil
        process.requests.reader.with_serials = "wall" in kinds
        self._survey_seconds = survey_seconds
        self._waits = WaitReader(process, is_recorder=self._wants_cpu) if "wall" in kinds else None
        self._active: dict[InspectedThread, Track] = {}
        self._parked: dict[InspectedThread, Track] = {}
        self._exited: list[Track] = []
        self._parked_queue: list[Track] = []
        self._parked_period = 1
        # The process's CPU time that no active thread explains, and when that was last unchanged.
        self._others_nanoseconds, self._active_nanoseconds, self._parked_still_at = 0, 0, 0
        self._must_flush = False
        self._repeats: Repeats | None = None
        self._is_quiet: Callable[[], bool] | None = None
        # Set once the process has exited, or runs another program.
        self.end: Literal["exited", "exec"] | None = None
        self._task_folder = os.open(f"/proc/{process.pid}/task", os.O_RDONLY)
        self._thread_count = self._tick = self._surveys = 0
        # Those that have run since the last survey.
        self._unsurveyed: set[Track] = set()
        for thread in process.threads.values():
            with suppress(ProcessLookupError):
                # It is parked unless it is seen to run.
                self._active[thread] = Track(thread, thread.schedstat(), last_ran_tick=-_PARKED_AFTER_TICKS)
        self.reports = Reports(process.pid)
        self._backlog = Backlog(loops, self.reports, kinds)
        self._survey_due_at = self._now = self._last_tick_at = self.reports.since
        self._libraries_due_at, self._library_seconds = self._now, _FIRST_LIBRARY_SECONDS
        self._is_late = self._follows_steady_ticks = self._was_unbroken = self._parked_may_have_run = False
        # Of the last tick: what it read, and the thread that had our core until we woke.
        self.readings: dict[InspectedThread, ThreadReading] = {}
        self.preempted: InspectedThread | None = None
        # Set to our own core if a thread on it must not be preempted. From there we would only see it asleep.
        self._core_to_avoid: int | None = None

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

    @property
    def active_tracks(self) -> Collection[Track]:
        return self._active.values()

    def tick(self, now: float, at: float, seconds: float, *, is_late: bool) -> None:
        """Takes a sample that stands for `seconds` from `at` on."""
        self._last_tick_at, self._now, self._is_late = self._now, now, is_late
        self.readings, self.preempted = {}, None
        for track in list(self._active.values()):
            self._sample(track, at, seconds)
        self._parked_may_have_run |= not self._parked_are_still()
        if self._parked_queue or self._parked_may_have_run:
            self._sample_parked(at, seconds)
        # The folder has a link for each thread. An exit resets our count, in case another replaced it.
        if (count := os.fstat(self._task_folder).st_nlink) != self._thread_count:
            self._thread_count = count
            self._sample_new_threads(at, seconds)
        self._tick, self._follows_steady_ticks = self._tick + 1, False
        self.reports.counts["ticks"] += 1
        if self._core_to_avoid is not None:
            self._cores.avoid(self._core_to_avoid)
            self._core_to_avoid = None
        self._survey_if_due(now)
        self._complete_waits()
        if self._must_flush or len(self._backlog.entries) >= _MAX_UNDECODED:
            self._flush()

    def _complete_waits(self) -> None:
        if self._waits and self._waits.peers.is_due:
            self._cores.step_back()
            self._waits.peers.resolve()

    def _look_for_libraries(self, now: float) -> None:
        if now >= self._libraries_due_at:
            self._process.look_for_libraries()
            self._libraries_due_at = now + self._library_seconds
            self._library_seconds = min(2 * self._library_seconds, _LAST_LIBRARY_SECONDS)

    @property
    def lacks_peers(self) -> bool:
        return self._backlog.lacks_peers

    @property
    def is_steady(self) -> bool:
        """Whether the last tick found one thread running on our core, and no other thread needs a look."""
        thread = self.preempted
        if not (thread and self._was_unbroken and len(thread.states) == 1):
            return False
        if self._process.native and self._process.native.copies.refusal:
            return False
        if self._parked_queue or self._parked_may_have_run or self._loops.watches.keys() - {thread}:
            return False
        return self.readings.keys() == {thread} and all(
            track.is_settled and other.thread_id in self._process.threads
            for other, track in self._active.items()
        )

    @property
    def max_steady_ticks(self) -> int | None:
        """A copy of a native stack can be large, so only so many wait to be decoded."""
        return _MAX_UNDECODED if self._process.native else None

    def tick_steadily(self, slots: TickSlots, wake_on: Sequence[int]) -> SteadyTicks:
        """Sleeps and ticks for as long as `is_steady` would hold."""
        assert self.preempted
        process, thread, track = self._process, self.preempted, self._active[self.preempted]
        if not (self._repeats and self._repeats.state is thread.states[0]):
            self._repeats = Repeats(process.stacks, thread.states[0], process.requests.same_request)
        position = self.readings[thread].position
        # Making it pays only if several ticks follow.
        self._is_quiet = None
        with suppress(BadRead, ProcessLookupError):
            self._is_quiet = quiet_check(process.objects, thread.states[0]) if slots.number > 1 else None
        read_facts = partial(self._read_steady_facts, thread, position)
        read_context = partial(process.copier.context, thread, position)
        self._repeats.needs_variables = process.requests.has_async_server
        others = [other for other in self._active.values() if other is not track]
        others_time = self._others_nanoseconds + self._active_nanoseconds - track.run_time
        expected = SteadyBaseline(self._now, track.run_time + track.wait_time, others_time)
        native = process.native
        event = native and native.copies.event_for(thread)
        read_native = partial(native.preempt, thread, position, event) if native and event else None
        taken = take_steady_ticks(
            self._repeats, thread, others, slots, expected, wake_on, read_facts, read_context, read_native
        )
        if count := len(taken.ticks):
            self._backlog.entries.append(SteadySamples(track, self._tick, slots, self._repeats, taken))
            self._now, schedstat, *_ = taken.ticks[-1]
            self._active_nanoseconds += track.note(preempted_at(schedstat))
            self.skip(count)
            self._follows_steady_ticks = True
            track.last_ran_tick = self._tick
            self._parked_still_at = self._tick - 1 - (count - 1) % CLOCK_TICKS
            self.reports.counts["reads"] += count
            self._unsurveyed.add(track)
            self._survey_if_due(self._now, catch_up=True)
            if count == self.max_steady_ticks:
                self._flush()
        return taken

    def _read_steady_facts(self, thread: InspectedThread, position: SchedulerState) -> SteadyFacts | None:
        """None if the thread may be running a statement, which only an ordinary tick reads."""
        if self._waits and self._waits.may_run_sqlite(thread):
            return None
        copier, runtime = self._process.copier, self._process.runtime
        version = runtime.context_version(thread.states[0]) if thread in self._loops.watches else None
        glance = (None, None) if self._is_quiet and self._is_quiet() else copier.glance(thread, position)
        return self._only_gil and copier.holds_gil(thread), version, glance

    def skip(self, ticks: int) -> None:
        """Counts ticks at which the process is known not to have run."""
        self._tick += ticks
        self.reports.counts["ticks"] += ticks

    def _sample_new_threads(self, at: float, seconds: float) -> None:
        for thread in self._process.list_threads():
            # A thread that starts during the recording has spent all of its time in it.
            track = self._active[thread] = Track(thread, b"0 0 0", last_ran_tick=self._tick)
            self._sample(track, at, seconds)

    def _parked_are_still(self) -> bool:
        """While we have preempted a thread, the process's CPU clock shows whether any parked thread has run.

        That clock counts a running thread's time only at each timer tick, so it isn't used otherwise.
        """
        if not self.preempted:
            return False
        before = self._others_nanoseconds
        self._others_nanoseconds = procfs.cpu_nanoseconds(self._process.pid) - self._active_nanoseconds
        if self._others_nanoseconds == before:
            self._parked_still_at = self._tick
        return self._others_nanoseconds == before

    def _sample_parked(self, at: float, seconds: float) -> None:
        """Each is checked once in `_parked_period` ticks, so a sample of it stands for as many."""
        if not self._parked_queue:
            self._parked_queue, self._parked_may_have_run = list(self._parked.values()), False
            self._parked_period = -(-len(self._parked) // _PARKED_PER_TICK)
        # Steady ticks check them less often too.
        period = max(self._parked_period, CLOCK_TICKS if self._follows_steady_ticks else 1)
        ticks = max(min(period, self._tick - self._parked_still_at), 1)
        for track in self._parked_queue[:_PARKED_PER_TICK]:
            if track.thread in self._parked:
                self._sample(track, at, seconds, ticks)
        del self._parked_queue[:_PARKED_PER_TICK]

    def _sample(self, track: Track, at: float, seconds: float, ticks: int = 1) -> None:
        thread, tick = track.thread, self._tick
        try:
            schedstat = thread.schedstat()
            if track.is_settled and schedstat == track.schedstat:
                if tick - track.last_ran_tick > _PARKED_AFTER_TICKS and thread in self._active:
                    self._parked[thread] = self._active.pop(thread)
                return
            # Before looking at it, so that this doesn't delay the sample.
            if thread.stops_in_a_row:
                self._process.copier.rehearse(thread)
            # It may be what kept us waiting, even if it is asleep now.
            if self._is_late:
                thread.locate()
            position = thread.position(schedstat)
            if position.state in "ZX":
                raise ProcessLookupError
            if tick or position.state == "R":
                track.last_ran_tick = tick
            if thread in self._parked:
                self._active[thread] = self._parked.pop(thread)
            awake_before = track.run_time + track.wait_time
            self._active_nanoseconds += track.note(position)
            self._unsurveyed.add(track)
            if self._pause:
                thread.stops_in_a_row = thread.stops_in_a_row + 1 if position.on_core else 0
            has_core = position.on_core
            if position.is_on_our_core:
                awake_seconds = (track.run_time + track.wait_time - awake_before) / 1e9
                has_core = self._was_just_preempted(thread, position, awake_seconds)
            # A pool's work is put under the Python thread that waits for it.
            if has_core or not self._only_cpu or (self._process.native and thread.states):
                reading, earlier = self._read(track, position), ticks - 1
                # If it has been to sleep since, a CPU sample would fall on the line that it sleeps on.
                as_cpu = has_core and reading is not None and not reading.has_switched
                wait = self._waits.of_thread(thread, reading) if self._waits and reading else None
                span = tick - earlier, at - earlier * seconds, ticks * seconds
                self._backlog.entries.append(Sample(track, reading, as_cpu, *span, wait))
        except ProcessLookupError:
            self._backlog.entries.append(Sample(track, None, False, tick, at, seconds))
            self._process.forget(thread)
            self._exited.append((self._active if thread in self._active else self._parked).pop(thread))
            self._unsurveyed.discard(track)
            track.set_activity(track.activity, self._surveys)
            track.has_exited, self._thread_count = True, 0
            self._must_flush |= not self._active

    def _was_just_preempted(
        self, thread: InspectedThread, position: SchedulerState, awake_seconds: float
    ) -> bool:
        """Whether it had our core until we woke. Other runnable threads are only waiting for a core."""
        cores, counts = self._cores, self.reports.counts
        if not cores.is_real_time:
            thread.note_borrowing(missed=self._is_late and position.state != "R")
            counts["missed_samples"] += self._is_late and position.state != "R"
        if not thread.lends_its_core:
            self._core_to_avoid = thread.core
        if position.state != "R":
            return False
        self._was_unbroken = abs(self._now - self._last_tick_at - awake_seconds) <= UNBROKEN_SECONDS
        if not self._was_unbroken:
            if (last_ran_at := thread.last_ran_at()) is None:
                # The kernel doesn't say when it last ran, so the profile is marked as approximate.
                counts["missed_samples"] += 1
            elif last_ran_at < cores.arrival():
                return False
        self.preempted = thread
        return True

    def _read(self, track: Track, position: SchedulerState) -> ThreadReading | None:
        counts = self.reports.counts
        counts["reads"] += 1
        try:
            reading = self._process.read(track.thread, position, pause=self._pause, with_native=True)
        except BadRead:
            counts["failed_reads"] += 1
            track.is_settled, self._must_flush = False, True
            return None
        self.readings[track.thread] = reading
        if reading.native and reading.native.preempted_at and track.thread is self.preempted:
            # Its counts now reach up to that moment.
            self._now = reading.native.preempted_at
        if reading.position is not position:
            self._active_nanoseconds += track.note(reading.position)
        # Without native stacks, only a CPU profile counts a thread that has no Python code.
        if not (reading.holds_gil if self._only_gil else reading.copies or reading.native or self._wants_cpu):
            return None
        # A new thread's name is read at once, since it may soon exit.
        self._must_flush |= not track.has_samples
        return reading

    def _flush(self) -> None:
        self._cores.step_back()
        self._must_flush = False
        if not (self.end or self._process.runs_same_program()):
            self.end = "exec" if self._process.is_alive() else "exited"
        unnamed = self._backlog.decode()
        if not self.end:
            self._read_names(unnamed)

    def _read_names(self, tracks: set[Track]) -> None:
        with suppress(ProcessLookupError):
            names = self._process.names([track.thread for track in tracks]) if tracks else {}
            for track in tracks:
                track.name = names.get(track.thread, track.name)

    def _survey_if_due(self, now: float, *, catch_up: bool = False) -> None:
        """With `catch_up`, nothing has changed since the last survey, so it counts for skipped ones too."""
        if now < self._survey_due_at:
            return
        count = 1
        if catch_up:
            count += int((now - self._survey_due_at) / self._survey_seconds)
        self._survey_due_at = max(self._survey_due_at + count * self._survey_seconds, now)
        self._read_activities()
        self._surveys += count

    def _read_activities(self) -> None:
        """Reads what each thread waits for, and whether one has entered another interpreter."""
        process = self._process
        if self._unsurveyed:
            try:
                process.match_states()
            except (BadRead, ProcessLookupError):
                self._must_flush = True
        for track in self._unsurveyed:
            activity = activity_of(process.pid, track.thread.thread_id, track.state, process.gil_addresses)
            track.set_activity(activity, self._surveys)
        self._unsurveyed.clear()

    def restart_numbering(self) -> None:
        """The next message, with those that follow it, can then be read without the earlier ones."""
        numbers = self.reports.numbers
        stacks = numbers.restart()
        for track in (*self._active.values(), *self._parked.values()):
            if track.stack is not None:
                track.stack = numbers.number(*stacks[track.stack])
        self._backlog.outside_loops.clear()

    def next_message(self, until: float, *, is_last: bool = False) -> SampleReport:
        # A recorder takes no more ticks of a process that has gone to sleep, so no survey would follow.
        self._read_activities()
        self._complete_waits()
        self._flush()
        self._look_for_libraries(until)
        tracks = [*self._active.values(), *self._parked.values()]
        if not self.end:
            # A thread has no name yet as it starts, and may later rename itself.
            self._read_names({t for t in tracks if t.has_samples and (is_last or t.has_run_since_report)})
        if is_last and not self.end:
            for track in tracks:
                with suppress(ProcessLookupError):
                    track.schedstat = track.thread.schedstat()
        reported, self._exited = [*self._exited, *tracks], []
        threads = [track.take_samples(self._tick, self._surveys, until) for track in reported]
        self.reports.end_requests(self._tick, until, is_last=is_last or bool(self.end))
        message = self.reports.take(until, threads, (self.end or "done") if is_last else None)
        if self._process.native:
            message["native"] = self._process.native.take_report()
        return message
