"""A thread's native stack, copied at the same moment as its Python stack."""

import time
from collections.abc import Sequence
from contextlib import suppress

from fleetprof.common.source_paths import COLLECTOR_FRAME
from fleetprof.profile.frames.native import ASLEEP, UNKNOWN_CALLERS
from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.stacks import TOO_DEEP, StackReader
from fleetprof_workers.probe.linux.address_space import AddressSpace
from fleetprof_workers.probe.linux.cores import Cores
from fleetprof_workers.probe.linux.perf_events import StackEvent
from fleetprof_workers.probe.linux.ptrace import Tracer
from fleetprof_workers.probe.linux.scheduler import SchedulerState, our_core
from fleetprof_workers.probe.native.copies import NativeCopies, NativeCopy, await_sample
from fleetprof_workers.probe.native.libraries import Libraries
from fleetprof_workers.probe.native.merge import merged, records_of
from fleetprof_workers.probe.native.sites import Sites
from fleetprof_workers.probe.native.tables.client import Tables
from fleetprof_workers.probe.native.unwind import Unwinder
from fleetprof_workers.probe.samplers.builtin.reader.copying import Copier
from fleetprof_workers.probe.samplers.builtin.reader.messages import NativeReport
from fleetprof_workers.probe.samplers.builtin.reader.threads import InspectedThread, ThreadReading

# Without real-time priority, we may get the core only after the thread has run on. Switching takes less.
_SWITCH_SECONDS = 100e-6
_AGREEING_READS = 16
_ATTEMPTS = 3


class NativeStacks:
    """It stops a thread only if perf events are refused, and it has a tracer."""

    def __init__(
        self,
        space: AddressSpace,
        stacks: StackReader,
        copier: Copier,
        cores: Cores,
        tables: Tables,
        tracer: Tracer | None,
        patience_seconds: float,
    ) -> None:
        self._stacks, self._copier, self._cores = stacks, copier, cores
        self._tables, self._tracer = tables, tracer
        libraries = Libraries(space.pid, space.memory)
        self.copies = NativeCopies(space.memory, libraries)
        self._unwinder = Unwinder(Sites(space.pid, libraries, tables, space.interpreter), space.read)
        # How long a thread that waits for a core is waited for.
        self._patience_seconds = patience_seconds
        # Since the last report.
        self._stacks_added = self._stacks_missed = self._stops = 0

    def take_report(self) -> NativeReport:
        report = NativeReport(
            stacks=self._stacks_added,
            missed=self._stacks_missed,
            stops=self._stops,
            no_tables=self._tables.obstacle,
            no_events=self.copies.refusal,
        )
        self._stacks_added = self._stacks_missed = self._stops = 0
        return report

    def read(self, thread: InspectedThread, position: SchedulerState) -> ThreadReading | None:
        """None if the thread moved meanwhile. A reading may lack its native stack."""
        if position.state != "R":
            reading = self._copier.copy(thread, position)._replace(native=self.copies.of_sleeper(thread))
            return reading if thread.has_stayed(position) else None
        if not (event := self.copies.event_for(thread)):
            return self._read_stopped(thread, position)
        if thread.states and (position.is_on_our_core or self._copier.can_borrow(thread)):
            return self._read_on_its_core(thread, position, event)
        return self._read_from_afar(thread, position, event)

    def _read_on_its_core(
        self, thread: InspectedThread, position: SchedulerState, event: StackEvent
    ) -> ThreadReading | None:
        cores = self._cores
        if not thread.has_been_read:
            self._copier.rehearse(thread)
        if not (position.is_on_our_core and cores.borrowed == thread.core) and not cores.borrow(thread.core):
            return None
        try:
            native, schedstat = self.preempt(thread, position, event), thread.schedstat()
            reading, now = self._copier.copy(thread, position), thread.position()
        finally:
            if not cores.stays:
                cores.leave()
        if not (now.is_on_our_core and now.state == "R" and now.schedstat == schedstat):
            return None
        return reading._replace(position=now, native=native)

    def preempt(
        self, thread: InspectedThread, position: SchedulerState, event: StackEvent
    ) -> NativeCopy | None:
        """We sleep on its core until its sample wakes us, and so preempt it at that very instruction."""
        for _ in range(_ATTEMPTS):
            before = _arrivals(thread)
            await_sample(event, thread, position, self._patience_seconds)
            woke_at, woke_on = time.monotonic(), our_core()
            if not (sample := event.take()):
                return None
            # If we woke on another core, or the thread has had a second turn, it may have run on.
            if sample.core == woke_on and _arrivals(thread) <= before + 1:
                break
        else:
            return None
        is_late = not self._cores.may_be_real_time and woke_at - sample.at > _SWITCH_SECONDS
        thread.note_borrowing(missed=is_late)
        if is_late:
            return None
        copy = self.copies.of_registers(sample.registers, sample.stack)
        copy.preempted_at = sample.at
        return copy

    def _read_from_afar(
        self, thread: InspectedThread, position: SchedulerState, event: StackEvent
    ) -> ThreadReading | None:
        """The sample counts if the Python frames stay the same for many reads, before it and after.

        One read on each side would often agree though the sample fell in another call between them.
        """
        reading = self._read_python(thread, position)
        if not (reading and self._stays(thread, reading)):
            return reading
        await_sample(event, thread, position, self._patience_seconds)
        if not (sample := event.take()):
            return reading if thread.is_runnable() else None
        if not self._stays(thread, reading):
            return reading
        # What is read past the sample is of a later moment. It could misplace Python frames, but otherwise it
        # unwinds only if the same calls are still under way.
        if thread.states:
            return reading._replace(native=NativeCopy(sample.registers, sample.stack, is_cut=True))
        return reading._replace(native=self.copies.of_registers(sample.registers, sample.stack))

    def _stays(self, thread: InspectedThread, reading: ThreadReading) -> bool:
        frames = [copy.frames for copy in reading.copies]
        with suppress(BadRead):
            return all(
                [self._stacks.copy(s).frames for s in thread.states] == frames for _ in range(_AGREEING_READS)
            )
        return False

    def _read_python(self, thread: InspectedThread, position: SchedulerState) -> ThreadReading | None:
        return (
            self._copier.read(thread, position, pause=False)
            if thread.states
            else self._copier.copy(thread, position)
        )

    def _read_stopped(self, thread: InspectedThread, position: SchedulerState) -> ThreadReading | None:
        copier, tracer = self._copier, self._tracer
        if not thread.has_been_read:
            copier.rehearse(thread)
        try:
            is_stopped = tracer is not None and tracer.stop(thread.thread_id)
        except PermissionError:
            is_stopped = False
        if not (tracer and is_stopped):
            return self._read_python(thread, position)
        try:
            registers, reading = tracer.registers(), copier.copy(thread, position)
            return reading._replace(native=self.copies.of_registers(registers) if registers else None)
        finally:
            copier.paused_seconds += tracer.resume()
            self._stops += 1

    def add_to(self, frames: Sequence[Frame], reading: ThreadReading) -> list[Frame]:
        """`frames` are the reading's Python frames. It can take long, so don't call it on a borrowed core."""
        self._stacks_added += 1
        self._stacks_missed += not reading.native
        if frames and (frames[-1] == COLLECTOR_FRAME or frames[0] == TOO_DEEP or reading.is_cut):
            return list(frames)
        if not (native := reading.native):
            found = [*frames, UNKNOWN_CALLERS]
        else:
            records = [record for copy in reading.copies for record in records_of(self._stacks, copy, native)]
            until = int(min(records[0], native.end)) if records else native.end
            unwound = self._unwinder.unwind(native, until)
            found = merged(frames, records, unwound)
        return [*found, ASLEEP] if not frames and reading.position.state == "S" else found


def _arrivals(thread: InspectedThread) -> int:
    return int(thread.schedstat().split()[-1])
