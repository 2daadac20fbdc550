"""Copies one thread's stack, in the way that suits what the thread is doing."""

import time
from contextlib import suppress

from fleetprof_workers.probe.cpython import exceptions
from fleetprof_workers.probe.cpython.calls.statements import RunningStatement, StatementReader
from fleetprof_workers.probe.cpython.collector import RunningCollection, collection_of
from fleetprof_workers.probe.cpython.gil import gil_of
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.requests.finder import RequestFinder
from fleetprof_workers.probe.cpython.requests.reader import RequestFacts
from fleetprof_workers.probe.cpython.running_stacks import RunningStacks
from fleetprof_workers.probe.cpython.stacks import DecodedCopies, StackCopy, StackReader
from fleetprof_workers.probe.linux.cores import Cores
from fleetprof_workers.probe.linux.ptrace import Tracer
from fleetprof_workers.probe.linux.scheduler import SchedulerState
from fleetprof_workers.probe.samplers.builtin.reader.threads import (
    LATE_SECONDS,
    InspectedThread,
    ThreadReading,
)

# A thread that was on a core at so many ticks in a row seldom sleeps, so its pause need not check for that.
_BUSY_STOPS = 4
Glance = tuple[RunningCollection | None, exceptions.RaisedException | None]
CallContext = tuple[RequestFacts | None, RunningStatement | None]


class Copier:
    """Only a copier that is given a tracer can stop a thread."""

    def __init__(
        self,
        stacks: StackReader,
        requests: RequestFinder,
        statements: StatementReader,
        cores: Cores,
        tracer: Tracer | None,
    ) -> None:
        self._requests, self.statements = requests, statements
        self._stacks, self._running, self._objects = stacks, RunningStacks(stacks), stacks.objects
        self._cores, self._tracer = cores, tracer
        self.can_pause = tracer is not None
        self.reads_gil = self.may_borrow = True
        self.paused_seconds = 0.0

    def read(self, thread: InspectedThread, position: SchedulerState, *, pause: bool) -> ThreadReading | None:
        """None if the thread moved meanwhile. `pause` raises PermissionError if it has another tracer."""
        if not position.may_be_running:
            return self._read_still(thread, position)
        if position.on_core and pause and self._tracer:
            return self._read_paused(thread, position, self._tracer)
        if reading := self._read_outside_gil(thread, position):
            return reading
        if not self.can_borrow(thread):
            return self._read_running(thread, position)
        if not position.on_core:
            # It should be waiting for a core, perhaps behind a real-time thread that we couldn't preempt.
            reading = self._read_running(thread, position)
            if all(copy.agreed == len(copy.frames) and not copy.is_retake for copy in reading.copies):
                return reading
        return self._read_on_its_core(thread, position)

    def can_borrow(self, thread: InspectedThread) -> bool:
        return self.may_borrow and thread.lends_its_core and self._cores.allows(thread.core)

    def copy(self, thread: InspectedThread, position: SchedulerState) -> ThreadReading:
        """The thread must not run Python code meanwhile."""
        thread.has_been_read = True
        if not thread.states:
            return ThreadReading(position, [], holds_gil=False)
        copies = list(map(self._stacks.copy, thread.states))
        return ThreadReading(
            position,
            copies,
            self.holds_gil(thread),
            False,
            *self.glance(thread, position),
            *self.context(thread, position, copies[-1]),
        )

    def glance(self, thread: InspectedThread, position: SchedulerState) -> Glance:
        """The collection that it runs and the exception that it handles. Read them with its stack."""
        state, is_asleep = thread.states[-1], position.state == "S"
        depth = exceptions.MAX_STATES if is_asleep else exceptions.QUICK_STATES
        collection = None if is_asleep else collection_of(self._objects, state)
        return collection, exceptions.handled_exception(self._stacks, state, depth)

    def context(self, thread: InspectedThread, position: SchedulerState, copy: StackCopy) -> CallContext:
        """Its request and its statement. Without a framework's frames, it reads nothing."""
        statement = self.statements.of_copy(copy) if copy.notable and position.state == "R" else None
        return self._requests.of_thread(thread.states[-1], copy), statement

    def holds_gil(self, thread: InspectedThread) -> bool:
        return self.reads_gil and any(
            gil_of(self._objects, state).is_held_by(state) for state in thread.states
        )

    def _read_still(self, thread: InspectedThread, position: SchedulerState) -> ThreadReading | None:
        reading = self.copy(thread, position)
        return reading if thread.has_stayed(position) else None

    def _read_outside_gil(self, thread: InspectedThread, position: SchedulerState) -> ThreadReading | None:
        """A thread changes its Python stack only while it holds the GIL."""
        if self._objects.layout.free_threaded or len(thread.states) > 1:
            return None
        (state,) = thread.states
        before = gil_of(self._objects, state)
        if before.last_holder == state.address:
            return None
        reading, after = self.copy(thread, position), gil_of(self._objects, state)
        is_unchanged = (before.last_holder, before.switches) == (after.last_holder, after.switches)
        return reading if is_unchanged else None

    def _read_on_its_core(self, thread: InspectedThread, position: SchedulerState) -> ThreadReading | None:
        if not thread.has_been_read:
            self.rehearse(thread)
        cores, asked_at = self._cores, time.monotonic()
        if not cores.borrow(thread.core):
            return None
        try:
            is_late = not cores.is_real_time and time.monotonic() - asked_at > LATE_SECONDS
            now = thread.position()
            reading = None if now.may_be_running else self._read_still(thread, now)
        finally:
            if not cores.stays:
                cores.leave()
        thread.note_borrowing(missed=is_late and now.state != "R")
        if reading and (now.state != "R" or now.arrivals != position.arrivals):
            return reading._replace(has_switched=True)
        return reading

    def _read_running(self, thread: InspectedThread, position: SchedulerState) -> ThreadReading:
        holds_gil, (collection, exception) = self.holds_gil(thread), self.glance(thread, position)
        off_core = _seconds_off_core()
        copies = list(map(self._running.copy, thread.states))
        request = self._requests.of_running_thread(thread.states[-1], copies[-1])
        # If we lost our core meanwhile, the next request's objects may be where this one's were.
        if request and _seconds_off_core() - off_core > LATE_SECONDS:
            request = None
        # If it is asleep now, it may have been so already. Then a new copy has the same innermost frame.
        has_switched = position.on_core and not thread.is_runnable()
        if has_switched:
            has_switched = self._stacks.copy(thread.states[-1]).frames[:1] == copies[-1].frames[:1]
        return ThreadReading(position, copies, holds_gil, has_switched, collection, exception, request)

    def _read_paused(
        self, thread: InspectedThread, position: SchedulerState, tracer: Tracer
    ) -> ThreadReading:
        if not thread.has_been_read:
            self.rehearse(thread)
        if not tracer.stop(thread.thread_id):
            # It has exited, or is in a system call, where its Python frames don't change.
            return self.copy(thread, position)
        try:
            reading = self.copy(thread, position)
            # A thread that fell asleep just before the order to stop was woken by it.
            after = position.schedstat if thread.stops_in_a_row >= _BUSY_STOPS else thread.schedstat()
        finally:
            self.paused_seconds += tracer.resume()
        return reading._replace(has_switched=not after.endswith(position.arrivals))

    def rehearse(self, thread: InspectedThread) -> None:
        """Loads a running thread's code and warms our caches, so that the real copy delays it less."""
        with suppress(BadRead):
            for state in thread.states:
                self._stacks.copy(state)

    def decode(self, copies: list[StackCopy]) -> DecodedCopies:
        try:
            freed = self._stacks.freed_codes(copies)
        except ProcessLookupError:
            # These are the process's last moments, and their code had lasted until then.
            freed = set()
        decoded: DecodedCopies = []
        for copy in copies:
            decode = self._stacks.decode_one if copy.agreed is None else self._running.decode
            try:
                decoded.append((copy, decode(copy, freed)))
                copy.decoded = decoded[-1][1] or ()
            except ProcessLookupError:
                decoded.append((copy, None))
        return decoded


def _seconds_off_core() -> float:
    """Our own, from an arbitrary start."""
    return time.monotonic() - time.thread_time()
