"""Samples a running thread from the kernel's own timer. The thread gets no signal, and is never stopped."""

import ctypes
import fcntl
import mmap
import os
import select
import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

from fleetprof.common.linux import libc
from fleetprof_workers.probe import arch
from fleetprof_workers.probe.linux.procfs import PAGE_BYTES

_SOFTWARE, _TASK_CLOCK, _CLOSE_ON_EXEC = 1, 1, 8
_DISABLED, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR, _USE_CLOCK_ID = 1, 1 << 5, 1 << 6, 1 << 25
_TIME, _CORE, _REGISTERS, _STACK = 1 << 2, 1 << 7, 1 << 12, 1 << 13
_ENABLE, _DISABLE = 0x2400, 0x2401
_SAMPLE_RECORD = 9
_ATTRIBUTES = struct.Struct("=IIQQQQQI28xQIi16x")
# In the ring's first page: how much the kernel has written, and how much we have read.
_POSITIONS, _POSITIONS_AT = struct.Struct("=QQ"), 1024
_HEADER, _WORD = struct.Struct("=IHH"), struct.Struct("=Q")
# The time, the core, the kind of registers, the registers, and the room for the stack.
_STACK_HEAD = struct.Struct(f"=QI4xQ{len(arch.PERF_REGISTERS)}QQ")
_STACK_RING_BYTES, _STACK_BYTES = 2**16, 2**16 - 1024
# Of the thread's own time, from `start` to its first sample.
_FIRST_SAMPLE_NANOSECONDS = 40_000


class StackSample(NamedTuple):
    # On the monotonic clock.
    at: float
    core: int
    registers: dict[int, int]
    # From the stack pointer on. It ends early at a page that is not in memory.
    stack: bytes


class _Event:
    """Raises OSError. Without CAP_PERFMON, there is no sample while the thread is in the kernel."""

    def __init__(self, thread_id: int, nanoseconds: int, fields: int, ring_bytes: int) -> None:
        for exclusion in (0, _EXCLUDE_KERNEL):
            attributes = _ATTRIBUTES.pack(
                *(_SOFTWARE, _ATTRIBUTES.size, _TASK_CLOCK, nanoseconds, fields, 0),
                _DISABLED | _EXCLUDE_HYPERVISOR | _USE_CLOCK_ID | exclusion,
                # Only a reader of stacks waits for its sample.
                bool(fields & _STACK),
                *(arch.PERF_REGISTER_MASK, _STACK_BYTES if fields & _STACK else 0, time.CLOCK_MONOTONIC),
            )
            arguments = map(ctypes.c_long, (thread_id, -1, -1, _CLOSE_ON_EXEC))
            self._fd = libc.syscall(
                ctypes.c_long(arch.SYSTEM_CALLS["perf_event_open"]), attributes, *arguments
            )
            if self._fd >= 0:
                break
        else:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.sees_kernel, self._ring_bytes = not exclusion, max(ring_bytes, PAGE_BYTES)
        try:
            self._ring = mmap.mmap(self._fd, PAGE_BYTES + self._ring_bytes)
        except OSError as error:
            os.close(self._fd)
            raise MemoryError("the limit on locked memory is reached") from error

    def close(self) -> None:
        self._ring.close()
        os.close(self._fd)

    def _samples(self) -> Iterator[int]:
        """The position of each new sample's fields. They stay there until the iteration ends."""
        head, position = _POSITIONS.unpack_from(self._ring, _POSITIONS_AT)
        arch.finish_reads()
        while position < head:
            kind, _, size = _HEADER.unpack(self._read(position, _HEADER.size))
            if kind == _SAMPLE_RECORD:
                yield position + _HEADER.size
            position += size or head
        arch.finish_reads()
        _WORD.pack_into(self._ring, _POSITIONS_AT + 8, head)

    def _read(self, position: int, size: int) -> bytes:
        start = PAGE_BYTES + position % self._ring_bytes
        data = self._ring[start : start + size]
        return data if len(data) == size else data + self._ring[PAGE_BYTES : PAGE_BYTES + size - len(data)]


class StackEvent(_Event):
    """Gives one thread's registers and stack on demand.

    PERF_EVENT_IOC_REFRESH would end it after one sample, but with a clock event that hangs Linux 6.17.
    """

    def __init__(self, thread_id: int) -> None:
        super().__init__(
            thread_id, _FIRST_SAMPLE_NANOSECONDS, _TIME | _CORE | _REGISTERS | _STACK, _STACK_RING_BYTES
        )
        # Not `select`, since the descriptor's number may be high. Its timeout is in whole milliseconds.
        self._poll = select.poll()
        self._poll.register(self._fd, select.POLLIN)

    def start(self) -> None:
        fcntl.ioctl(self._fd, _ENABLE)

    def wait(self) -> bool:
        """For a millisecond at most. On the thread's own core, our waking preempts it at the sample."""
        return bool(self._poll.poll(1))

    def stop(self) -> None:
        fcntl.ioctl(self._fd, _DISABLE)

    def take(self) -> StackSample | None:
        """Call it after each `stop`."""
        sample = None
        for position in self._samples():
            at, core, kind, *values, room = _STACK_HEAD.unpack(self._read(position, _STACK_HEAD.size))
            # A thread that is exiting has no registers.
            if kind and room:
                start = position + _STACK_HEAD.size
                (size,) = _WORD.unpack(self._read(start + room, 8))
                registers = dict(zip(arch.PERF_REGISTERS, values, strict=True))
                sample = StackSample(at / 1e9, core, registers, self._read(start, size))
        return sample


class AddressEvent(_Event):
    """Notes where one thread runs, at a steady rate. It needs no reader meanwhile."""

    _ADDRESS_AT = 8 + 8 * arch.PERF_REGISTERS.index(arch.PROGRAM_COUNTER)

    def __init__(self, thread_id: int, rate: int) -> None:
        super().__init__(thread_id, 10**9 // rate, _REGISTERS, 2**14)
        fcntl.ioctl(self._fd, _ENABLE)

    def take(self) -> list[int]:
        return [
            _WORD.unpack(self._read(position + self._ADDRESS_AT, 8))[0]
            for position in self._samples()
            if any(self._read(position, 8))
        ]
