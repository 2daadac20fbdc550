"""Copies a thread's registers and native stack. Nothing is unwound here."""

import errno
import re
import time

from fleetprof_workers.probe import arch
from fleetprof_workers.probe.linux.page_map import PRESENT, SWAPPED
from fleetprof_workers.probe.linux.perf_events import StackEvent
from fleetprof_workers.probe.linux.process_memory import ProcessMemory
from fleetprof_workers.probe.linux.procfs import PAGE_BYTES
from fleetprof_workers.probe.linux.scheduler import ScheduledThread, SchedulerState
from fleetprof_workers.probe.linux.system_calls import parse_call
from fleetprof_workers.probe.native.libraries import Libraries

_MAX_STACK_BYTES = 2**21
_STATES = bytes(1 if flags & PRESENT else 2 if flags & SWAPPED else 0 for flags in range(256))
_RUN = re.compile(b"\1+|\2+")
_MAX_EVENTS = 256


class NativeCopy:
    """Registers, and the stack from the stack pointer on. A page that was never used is left out."""

    def __init__(self, registers: dict[int, int], stack: bytes, *, is_cut: bool = False) -> None:
        """With `is_cut`, it may lack the stack's outer part."""
        self.is_cut = is_cut
        # For a sample at which we preempted the thread: its time on the monotonic clock.
        self.preempted_at = 0.0
        self.registers, self.start = registers, registers[arch.STACK_POINTER]
        self.pieces = [(self.start, stack)]
        self.end = self.start + len(stack)

    def word(self, address: int) -> int:
        """Raises IndexError outside the copy."""
        for start, data in self.pieces:
            if 0 <= address - start <= len(data) - 8:
                return int.from_bytes(data[address - start : address - start + 8], "little")
        raise IndexError(address)


class NativeCopies:
    def __init__(self, memory: ProcessMemory, libraries: Libraries) -> None:
        self._memory, self._libraries = memory, libraries
        # The most recently used last.
        self._events: dict[ScheduledThread, StackEvent] = {}
        # Why perf events can't be used, as a clause that can follow "because".
        self.refusal = ""

    def close(self) -> None:
        while self._events:
            self._events.popitem()[1].close()

    def forget(self, thread: ScheduledThread) -> None:
        if event := self._events.pop(thread, None):
            event.close()

    def of_sleeper(self, thread: ScheduledThread) -> NativeCopy | None:
        """The caller must check that it has stayed asleep."""
        if not (call := parse_call(thread.system_call())):
            return None
        return self.of_registers(
            {arch.STACK_POINTER: call.stack_pointer, arch.PROGRAM_COUNTER: call.program_counter}
        )

    def of_registers(self, registers: dict[int, int], known: bytes = b"") -> NativeCopy:
        """`known` is the start of the stack. The rest is read now."""
        copy = NativeCopy(registers, known)
        end = min(self._libraries.end_of_stack(copy.start) or 0, copy.start + _MAX_STACK_BYTES)
        if end <= copy.end:
            return copy
        memory, first = self._memory, copy.end & -PAGE_BYTES
        states = memory.page_map.flags(first, (end - first) // PAGE_BYTES).translate(_STATES)
        for run in _RUN.finditer(states):
            start = first + run.start() * PAGE_BYTES
            read = memory.read_present if states[run.start()] == 1 else memory.read
            copy.pieces.append((start, read(start, len(run[0]) * PAGE_BYTES)))
        copy.end = end
        return copy

    def event_for(self, thread: ScheduledThread) -> StackEvent | None:
        """Opening one can take milliseconds, so call it before borrowing a core."""
        event = self._events.pop(thread, None)
        while not (event or self.refusal):
            try:
                if len(self._events) >= _MAX_EVENTS:
                    raise MemoryError
                event = StackEvent(thread.thread_id)
            except MemoryError:
                if self._events:
                    self.forget(next(iter(self._events)))
                else:
                    self.refusal = "the limit on locked memory leaves no room for perf events"
            except OSError as error:
                if error.errno == errno.ESRCH:
                    raise
                self.refusal = f"the kernel refuses perf events ({error.strerror})"
        if event:
            self._events[thread] = event
        return event


def await_sample(
    event: StackEvent, thread: ScheduledThread, position: SchedulerState, patience_seconds: float
) -> None:
    """A thread gives a sample only while it runs. `patience_seconds` is how long it may wait for a core."""
    deadline = time.monotonic() + patience_seconds
    event.start()
    try:
        while not event.wait() and time.monotonic() < deadline:
            now = thread.position()
            is_in_kernel = not event.sees_kernel and (now.on_core or now.arrivals != position.arrivals)
            if now.state != "R" or is_in_kernel:
                break
    finally:
        event.stop()
