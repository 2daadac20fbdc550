"""A process under inspection: its kernel threads, matched with CPython's thread states."""

import os
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from fleetprof_workers.agent.cpython.code import Frame
from fleetprof_workers.agent.cpython.identify import find_runtime
from fleetprof_workers.agent.cpython.layout import UnknownInterpreter
from fleetprof_workers.agent.cpython.memory import BadRead
from fleetprof_workers.agent.cpython.runtime import ThreadState
from fleetprof_workers.agent.cpython.stacks import (
    DecodedFrame,
    StackCopy,
    StackReader,
    StaleThreadState,
    stack_of,
)
from fleetprof_workers.agent.cpython.tasks.snapshot import TaskReader
from fleetprof_workers.agent.linux import procfs, scheduler
from fleetprof_workers.agent.linux.activity import PTHREAD_ID_OFFSETS
from fleetprof_workers.agent.linux.address_space import AddressSpace
from fleetprof_workers.agent.linux.process_memory import ProcessMemory
from fleetprof_workers.agent.linux.ptrace import Tracer
from fleetprof_workers.agent.linux.scheduler import Position, ScheduledThread

_ATTEMPTS = 4
# A thread that was on a core at so many ticks in a row seldom sleeps, so its pause need not check for that.
_BUSY_STOPS = 4
# A new thread fills in its state after the state is listed, within this much of its own CPU time. On a
# crowded node that can take any length of wall time.
_STARTING_CPU_SECONDS = 0.002


class Thread(ScheduledThread):
    def __init__(self, pid: int, thread_id: int, inner_id: int) -> None:
        super().__init__(pid, thread_id)
        # Its id in the target's PID namespace.
        self.inner_id = inner_id
        # Until states have been matched once after it had the time to start.
        self.may_be_starting = True
        self.states: list[ThreadState] = []
        self.stops_in_a_row = 0


class Reading(NamedTuple):
    position: Position
    # One for each interpreter in which the thread has a state.
    copies: list[StackCopy]
    torn: bool
    # It left its core, or got one, between the caller's look at it and the copy.
    has_switched: bool = False

    @property
    def holds_gil(self) -> bool:
        return any(copy.holds_gil for copy in self.copies)

    @property
    def can_wait(self) -> bool:
        return all(copy.can_wait for copy in self.copies)


class InspectedProcess:
    """Its methods raise ProcessLookupError when the thread, or the whole process, has exited."""

    def __init__(self, pid: int, start_ticks: int, tracer: Tracer) -> None:
        if not scheduler.keeps_statistics():
            raise UnknownInterpreter("runs on a kernel that keeps no scheduler statistics")
        self.pid, self._start_ticks, self._tracer = pid, start_ticks, tracer
        self.threads: dict[int, Thread] = {}
        self.paused_seconds = 0.0
        self._memory = ProcessMemory(procfs.live_thread(pid))
        self._space = AddressSpace(self._memory.thread_id)
        try:
            if not self.is_alive():
                raise ProcessLookupError
            self._find_runtime()
        except BaseException:
            self.close()
            raise
        self.main_inner_id = procfs.inner_id(pid)
        self._has_own_namespace = len(procfs.status(pid).get("NSpid", "").split()) > 1
        self._zombies: set[int] = set()
        self._states_are_stale = True
        self.gil_addresses: list[range] = []

    def _find_runtime(self) -> None:
        space = self._space
        self.runtime = find_runtime(self._memory, partial(space.variable_address, space.interpreter))
        self.objects, self.stacks = self.runtime.objects, StackReader(self.runtime.objects)
        self._tasks = TaskReader(self.runtime, space)

    def close(self) -> None:
        self._space.close()
        for thread in self.threads.values():
            thread.close()

    def is_alive(self) -> bool:
        stat = procfs.stat(self.pid)
        return stat is not None and stat.start_ticks == self._start_ticks and not stat.is_dead

    def runs_same_program(self) -> bool:
        """False after an exec too. The pid may then hold a program that the agent's policy excludes."""
        return bool(self._space.read(self.runtime.address, 1))

    def has_imported(self, *modules: str) -> bool:
        """Whether its main interpreter has any of them."""
        with suppress(BadRead, ProcessLookupError, PermissionError):
            return any(
                self.runtime.module(i, name) for i in self.runtime.interpreters()[:1] for name in modules
            )
        return False

    def tasks(self) -> TaskReader:
        self._memory.thread_id = procfs.live_thread(self.pid)
        return self._tasks

    def list_threads(self) -> list[Thread]:
        """Updates `threads` from the kernel, and returns the new ones."""
        listed = set(procfs.thread_ids(self.pid)) - self._zombies
        for thread_id in self.threads.keys() - listed:
            self.forget(self.threads[thread_id])
        new = []
        for thread_id in sorted(listed - self.threads.keys()):
            inner_id = procfs.inner_id(self.pid, thread_id) if self._has_own_namespace else thread_id
            with suppress(ProcessLookupError):
                new.append(Thread(self.pid, thread_id, inner_id))
                self.threads[thread_id] = new[-1]
        self._states_are_stale |= bool(new)
        return new

    def forget(self, thread: Thread) -> None:
        if self.threads.pop(thread.thread_id, None):
            thread.close()
        # The main thread stays listed after it exits, for as long as any other runs.
        if thread.thread_id == self.pid:
            self._zombies.add(self.pid)

    def match_states(self) -> None:
        """Gives each thread its states, if any may have changed."""
        if not (self._states_are_stale or self.runtime.has_new_thread_states()):
            return
        states = self.runtime.thread_states()
        known = {state.address: state for each in self.threads.values() for state in each.states}
        by_inner_id: dict[int, list[ThreadState]] = {each.inner_id: [] for each in self.threads.values()}
        for state in states:
            earlier = known.get(state.address)
            by_inner_id.get(state.native_id, []).append(earlier if earlier and earlier == state else state)
        if by_inner_id.get(self.main_inner_id) == []:
            by_inner_id[self.main_inner_id] = list(filter(self._is_of_forking_thread, states))
        for each in self.threads.values():
            each.states = by_inner_id[each.inner_id]
        self.gil_addresses = [
            range(gil, gil + self.objects.layout.gil_size) for gil in {s.gil for s in states}
        ]
        self._states_are_stale = False

    def _is_of_forking_thread(self, state: ThreadState) -> bool:
        """After a fork in C, CPython still has the parent's ids. The C library has the child's."""
        wanted = self.main_inner_id.to_bytes(4, "little")
        return any(
            self._memory.gather((state.pthread_id + offset, 4)) == wanted for offset in PTHREAD_ID_OFFSETS
        )

    def read(self, thread: Thread, position: Position, *, may_pause: bool) -> Reading:
        """Copies a thread's stack. Only a thread that is on a core is stopped."""
        self._memory.thread_id, first = thread.thread_id, position
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                if not thread.states and thread.may_be_starting:
                    self._states_are_stale = True
                    thread.may_be_starting = position.cpu_seconds < _STARTING_CPU_SECONDS
                if self._states_are_stale or not thread.states:
                    self.match_states()
                if reading := self._read_once(thread, position, may_pause=may_pause):
                    moved = position.arrivals != first.arrivals
                    return reading._replace(has_switched=True) if moved else reading
            except PermissionError:
                # Another tracer has it. One of our own readers lets go within microseconds.
                may_pause = attempts_left > 1
                os.sched_yield()
            except BadRead as error:
                self._states_are_stale |= isinstance(error, StaleThreadState)
                if not attempts_left:
                    raise
            position = thread.position()
        raise BadRead("the thread kept moving")

    def _read_once(self, thread: Thread, position: Position, *, may_pause: bool) -> Reading | None:
        copy, states = self.stacks.copy, thread.states
        if not states:
            return Reading(position, [], torn=False)
        if not position.on_core:
            copies = [copy(state) for state in states]
            return Reading(position, copies, torn=False) if thread.schedstat() == position.schedstat else None
        if not may_pause:
            return Reading(position, [copy(state) for state in states], torn=True)
        if not states[0].read_pages:
            # A first copy is the slowest. Take one while the thread runs, to learn its pages and its code.
            self.stacks.decode(self.rehearse(thread))
        if not self._tracer.stop(thread.thread_id):
            # It has exited, or is in a system call, where its Python frames don't change.
            return Reading(position, [copy(state) for state in states], torn=False)
        try:
            copies = [copy(state) for state in states]
            # A thread that fell asleep just before the order to stop was woken by it.
            after = position.schedstat if thread.stops_in_a_row >= _BUSY_STOPS else thread.schedstat()
        finally:
            self.paused_seconds += self._tracer.resume()
        return Reading(position, copies, torn=False, has_switched=not after.endswith(position.arrivals))

    def rehearse(self, thread: Thread) -> list[StackCopy]:
        """Copies a running thread's stack. After a sleep our processor's caches are cold, and a copy takes
        several times longer. One copy just before the stop keeps that cost out of the pause.
        """
        self._memory.thread_id = thread.thread_id
        try:
            return [self.stacks.copy(state) for state in thread.states]
        except (BadRead, PermissionError):
            return []

    def decode(self, readings: list[Reading]) -> list[list[Frame] | None]:
        """Each reading's frames, outermost first, or None if they are not valid."""
        copies = [copy for reading in readings for copy in reading.copies]
        decoded = dict(zip(copies, self._decode(copies), strict=True))
        return [
            None
            if any(decoded[copy] is None for copy in reading.copies)
            else [frame for copy in reading.copies for frame in stack_of(copy, decoded[copy] or [])]
            for reading in readings
        ]

    def _decode(self, copies: list[StackCopy]) -> list[list[DecodedFrame] | None]:
        for _ in range(_ATTEMPTS):
            try:
                return self.stacks.decode(copies)
            except (ProcessLookupError, PermissionError):
                # The thread whose id we were reading under has exited.
                self._memory.thread_id = procfs.live_thread(self.pid)
        # So has the process. These are its last moments, and their code was checked a moment before.
        return [self.stacks.decode_unchecked(copy) for copy in copies]

    def names(self, threads: list[Thread]) -> dict[Thread, str]:
        """From `threading`. A thread without Python code has the kernel's name, and any other none."""
        wanted: dict[int, dict[int, Thread]] = {}
        for thread in threads:
            for state in thread.states[:1]:
                wanted.setdefault(state.interpreter, {})[state.pthread_id] = thread
        names = {thread: "MainThread" for thread in threads if thread.inner_id == self.main_inner_id}
        for interpreter, by_pthread_id in wanted.items():
            found = self.runtime.thread_names(interpreter, set(by_pthread_id))
            names |= {by_pthread_id[pthread_id]: name for pthread_id, name in found.items()}
        for thread in threads:
            if not thread.states and (stat := procfs.stat(self.pid, thread.thread_id)):
                names.setdefault(thread, stat.name)
        return names
