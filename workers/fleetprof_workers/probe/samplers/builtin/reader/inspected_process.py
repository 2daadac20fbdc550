"""A process under inspection: its kernel threads, matched with CPython's thread states."""

import os
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from fleetprof_workers.probe.arch import PTHREAD_ID_OFFSETS
from fleetprof_workers.probe.cpython.calls.known_calls import known_call
from fleetprof_workers.probe.cpython.calls.statements import StatementReader
from fleetprof_workers.probe.cpython.code import Code, Frame
from fleetprof_workers.probe.cpython.identify import find_runtime
from fleetprof_workers.probe.cpython.layout import UnknownInterpreter
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.requests.finder import RequestFinder
from fleetprof_workers.probe.cpython.requests.frameworks import ASYNC_SERVERS, ROUTERS
from fleetprof_workers.probe.cpython.requests.names import RequestNames
from fleetprof_workers.probe.cpython.runtime import ThreadState
from fleetprof_workers.probe.cpython.stacks import StackReader, StaleThreadState, stack_of
from fleetprof_workers.probe.cpython.tasks.reader import TaskReader
from fleetprof_workers.probe.cpython.variables import Variables
from fleetprof_workers.probe.linux import procfs, scheduler
from fleetprof_workers.probe.linux.address_space import AddressSpace
from fleetprof_workers.probe.linux.cores import Cores
from fleetprof_workers.probe.linux.ptrace import Tracer
from fleetprof_workers.probe.linux.scheduler import SchedulerState
from fleetprof_workers.probe.samplers.builtin.reader.collector_frames import CollectorFrames
from fleetprof_workers.probe.samplers.builtin.reader.copying import Copier
from fleetprof_workers.probe.samplers.builtin.reader.threads import (
    MANY_THREADS,
    InspectedThread,
    ThreadReading,
)

if TYPE_CHECKING:
    from fleetprof_workers.probe.native.tables.client import Tables
    from fleetprof_workers.probe.samplers.builtin.reader.native_stacks import NativeStacks

_ATTEMPTS = 5
# A new thread fills in its state after the state is listed, within this much of its own CPU time. On a
# crowded node that can take any length of wall time.
_STARTING_CPU_SECONDS = 0.002


class InspectedProcess:
    """Its methods raise ProcessLookupError when the thread, or the whole process, has exited."""

    def __init__(self, pid: int, start_ticks: int, cores: Cores, tracer: Tracer | None = None) -> None:
        if not scheduler.keeps_statistics():
            raise UnknownInterpreter("runs on a kernel that keeps no scheduler statistics")
        self.pid, self._start_ticks, self.cores = pid, start_ticks, cores
        self.threads: dict[int, InspectedThread] = {}
        self.native: NativeStacks | None = None
        space = self.space = AddressSpace(pid)
        self.memory = space.memory
        try:
            if not self.is_alive():
                raise ProcessLookupError
            self.runtime = find_runtime(self.memory, partial(space.variable_address, space.interpreter))
            self.objects, self.stacks = self.runtime.objects, StackReader(self.runtime.objects)
        except BaseException:
            self.close()
            raise
        self.tasks, self.variables = TaskReader(self.runtime, space), Variables(self.objects)
        self.requests = RequestFinder(self.runtime, self.stacks, self.tasks, self.variables)
        self.request_names = RequestNames()
        self.stacks.is_notable = self._is_notable
        self.copier = Copier(
            self.stacks, self.requests, StatementReader(self.stacks, self.variables), cores, tracer
        )
        # SQLite runs in the process, so its statements are not waits in a system call.
        self.has_sqlite = False
        self._collector_frames = CollectorFrames()
        self.main_inner_id = procfs.inner_id(pid)
        self._has_own_namespace = len(procfs.status(pid).get("NSpid", "").split()) > 1
        self._zombies: set[int] = set()
        self._states_are_stale = True
        self.gil_addresses: list[range] = []

    def read_native_stacks(
        self, tables: "Tables | None", tracer: Tracer | None = None, patience_seconds: float = 0.002
    ) -> None:
        """Turns them on or, without `tables`, off. Few jobs want them, so they are imported late."""
        if self.native and not tables:
            self.native.copies.close()
            self.native = None
        elif tables and not self.native:
            from fleetprof_workers.probe.samplers.builtin.reader.native_stacks import NativeStacks

            self.native = NativeStacks(
                self.space, self.stacks, self.copier, self.cores, tables, tracer, patience_seconds
            )

    def close(self) -> None:
        self.read_native_stacks(None)
        self.space.close()
        for thread in self.threads.values():
            thread.close()

    def is_alive(self) -> bool:
        stat = procfs.stat(self.pid)
        return stat is not None and stat.start_ticks == self._start_ticks and not stat.is_dead

    def runs_same_program(self) -> bool:
        """False after an exec too. The pid may then hold a program that the agent's policy excludes."""
        return self.memory.is_current()

    def has_imported(self, *modules: str) -> bool:
        """Whether its main interpreter has any of them."""
        with suppress(BadRead, ProcessLookupError):
            return any(
                self.runtime.module(i, name) for i in self.runtime.interpreters()[:1] for name in modules
            )
        return False

    def look_for_libraries(self) -> None:
        """It takes about a millisecond. Call it again now and then, since a process may import them late."""
        with suppress(BadRead, ProcessLookupError):
            for main in self.runtime.interpreters()[:1]:
                imported = self.runtime.imported(main, ("_sqlite3", *ASYNC_SERVERS, *ROUTERS))
                self.has_sqlite = "_sqlite3" in imported
                self.request_names.has_router |= not imported.isdisjoint(ROUTERS)
                self.requests.look_for_servers(imported)

    def _is_notable(self, code: Code) -> bool:
        call = known_call(code.name, code.file)
        return bool(call and call.statement) or self.requests.is_notable(code)

    def list_threads(self) -> list[InspectedThread]:
        """Updates `threads` from the kernel, and returns the new ones."""
        self._step_back_if_many()
        listed = set(procfs.thread_ids(self.pid))
        self._zombies &= listed
        listed -= self._zombies
        for thread_id in self.threads.keys() - listed:
            self.forget(self.threads[thread_id])
        new = []
        for thread_id in sorted(listed - self.threads.keys()):
            inner_id = procfs.inner_id(self.pid, thread_id) if self._has_own_namespace else thread_id
            with suppress(ProcessLookupError):
                new.append(InspectedThread(self.pid, thread_id, inner_id))
                self.threads[thread_id] = new[-1]
        self._states_are_stale |= bool(new)
        return new

    def _step_back_if_many(self) -> None:
        if len(self.threads) > MANY_THREADS:
            self.cores.step_back()

    def forget(self, thread: InspectedThread) -> None:
        if self.threads.pop(thread.thread_id, None):
            thread.close()
        if self.native:
            self.native.copies.forget(thread)
        # It can stay listed, and must not be taken for a new thread. The main thread stays for as long as any
        # other runs, and the last thread of a dying process while it frees the memory.
        self._zombies.add(thread.thread_id)

    def match_states(self) -> None:
        """Gives each thread its states, if any may have changed."""
        if not (self._states_are_stale or self.runtime.has_new_thread_states()):
            return
        self._step_back_if_many()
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
            self.memory.gather((state.pthread_id + offset, 4)) == wanted for offset in PTHREAD_ID_OFFSETS
        )

    def read(
        self,
        thread: InspectedThread,
        position: SchedulerState,
        *,
        pause: bool = False,
        with_native: bool = False,
    ) -> ThreadReading:
        """Copies a thread's stack. With `pause`, a thread that is on a core is stopped for that."""
        first = position
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                if not thread.states and thread.may_be_starting:
                    self._states_are_stale = True
                    thread.may_be_starting = position.cpu_seconds < _STARTING_CPU_SECONDS
                if self._states_are_stale or not thread.states:
                    self.match_states()
                if with_native and self.native:
                    reading = self.native.read(thread, position)
                elif thread.states:
                    reading = self.copier.read(thread, position, pause=pause)
                else:
                    return ThreadReading(position, [], holds_gil=False)
                if reading:
                    moved = position is not first and (
                        position.arrivals != first.arrivals or position.state != "R"
                    )
                    return reading._replace(has_switched=True) if moved else reading
            except PermissionError:
                # Another tracer has it. One of our own readers lets go within microseconds.
                pause = attempts_left > 2
                os.sched_yield()
            except BadRead as error:
                self._states_are_stale |= isinstance(error, StaleThreadState)
                if not attempts_left:
                    raise
            position, with_native = thread.position(), with_native and attempts_left > 1
        raise BadRead("the thread kept moving")

    def decode(self, readings: list[ThreadReading]) -> list[list[Frame] | None]:
        """Each reading's frames, outermost first, or None if they are not valid."""
        decoded = dict(self.copier.decode([copy for reading in readings for copy in reading.copies]))
        stacks = [
            None
            if any(decoded[copy] is None for copy in reading.copies)
            else [frame for copy in reading.copies for frame in stack_of(copy, decoded[copy] or [])]
            for reading in readings
        ]
        for reading, frames in zip(readings, stacks, strict=True):
            if reading.collection and frames is not None:
                self._collector_frames.add_to(frames, reading.collection)
        return stacks

    def names(self, threads: list[InspectedThread]) -> dict[InspectedThread, str]:
        """From `threading`. A thread without Python code has the kernel's name, and any other none."""
        wanted: dict[int, dict[int, InspectedThread]] = {}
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
