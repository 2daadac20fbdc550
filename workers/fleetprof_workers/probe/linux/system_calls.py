"""The system call in which a thread sleeps, and what that call waits for. Reading it wakes nothing."""

import re
import struct
import time
from contextlib import closing, suppress
from typing import NamedTuple

from fleetprof_workers.probe import arch
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.process_memory import ProcessMemory

_NAMES = {number: name for name, number in arch.SYSTEM_CALLS.items()}
READS = ("read", "readv")
WRITES = ("write", "writev", "sendto", "sendmsg")
_TIMER_ABSTIME = 1
_FUTEX_COMMAND, _FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_CLOCK_REALTIME = 0x7F, 0, 9, 0x100
# The futex value of one of glibc's internal locks while a thread waits for it.
_CONTENDED = 2
_EPOLL_MEMBER = re.compile(r"^tfd:\s*(\d+)", re.MULTILINE)
_MAX_DESCRIPTORS = 1024


class SystemCall(NamedTuple):
    """A line of /proc/PID/task/TID/syscall."""

    # Empty for a call that is not in our table.
    name: str
    # Empty if the thread is blocked outside any system call, as in a page fault.
    arguments: tuple[int, ...]
    stack_pointer: int
    program_counter: int

    def integer(self, index: int) -> int:
        """An argument that is a C int. The upper half of its register may hold anything."""
        return (self.arguments[index] + 2**31) % 2**32 - 2**31

    @property
    def is_endless_futex(self) -> bool:
        return self.name == "futex" and not self.arguments[3]

    @property
    def is_condition_wait(self) -> bool:
        """As glibc waits for a condition variable or a semaphore."""
        return self.name == "futex" and self.arguments[1] & _FUTEX_COMMAND == _FUTEX_WAIT_BITSET

    @property
    def may_hold_a_lock(self) -> bool:
        """Whether the thread may be inside one of the C library's own locks, such as malloc's."""
        if self.name != "futex":
            return not self.arguments
        command, value = self.arguments[1] & _FUTEX_COMMAND, self.integer(2)
        return not (command == _FUTEX_WAIT_BITSET or (command == _FUTEX_WAIT and value != _CONTENDED))


class Wait(NamedTuple):
    """A sleep, or a wait on a futex or on several descriptors."""

    descriptors: tuple[int, ...] = ()
    # None if it has no timer.
    seconds: float | None = None
    # The timer was given as a moment, so `seconds` is what is left of it, and not its whole length.
    is_deadline: bool = False


def blocked_at(pid: int, thread_id: int) -> SystemCall | None:
    """None if the thread is running, or the kernel doesn't say."""
    return parse_call(procfs.read(f"/proc/{pid}/task/{thread_id}/syscall") or b"")


def parse_call(line: bytes) -> SystemCall | None:
    fields = line.split()
    if len(fields) < 3:
        return None
    *arguments, stack_pointer, program_counter = (int(field, 16) for field in fields[1:])
    return SystemCall(_NAMES.get(int(fields[0]), ""), tuple(arguments), stack_pointer, program_counter)


def current_call(pid: int, thread_id: int) -> SystemCall | None:
    """Like `blocked_at`, but also None outside a system call."""
    call = blocked_at(pid, thread_id)
    return call if call and call.arguments else None


def wait_of(pid: int, call: SystemCall) -> Wait | None:
    """None for any other call, and if its arguments can't be read."""
    with suppress(OSError, struct.error):
        return _decode(pid, call)
    return None


def _decode(pid: int, call: SystemCall) -> Wait | None:
    arguments, count = call.arguments, call.integer(1)
    match call.name:
        case "nanosleep":
            return Wait((), _seconds(pid, arguments[0]))
        case "clock_nanosleep" if arguments[1] & _TIMER_ABSTIME:
            return _until(pid, arguments[2], call.integer(0))
        case "clock_nanosleep":
            return Wait((), _seconds(pid, arguments[2]))
        case "futex" if arguments[1] & _FUTEX_COMMAND == _FUTEX_WAIT:
            return Wait((), _seconds(pid, arguments[3]))
        case "futex" if arguments[1] & _FUTEX_COMMAND == _FUTEX_WAIT_BITSET:
            is_realtime = arguments[1] & _FUTEX_CLOCK_REALTIME
            return _until(pid, arguments[3], time.CLOCK_REALTIME if is_realtime else time.CLOCK_MONOTONIC)
        case "poll" if count <= _MAX_DESCRIPTORS:
            return Wait(_polled(pid, arguments[0], count), _milliseconds(call.integer(2)))
        case "ppoll" if count <= _MAX_DESCRIPTORS:
            return Wait(_polled(pid, arguments[0], count), _seconds(pid, arguments[2]))
        case "select" | "pselect6" if call.integer(0) <= _MAX_DESCRIPTORS:
            unit = 1e-6 if call.name == "select" else 1e-9
            return Wait(_selected(pid, arguments[1:4], call.integer(0)), _seconds(pid, arguments[4], unit))
        case "epoll_wait" | "epoll_pwait":
            members = _EPOLL_MEMBER.findall(procfs.read_text(f"/proc/{pid}/fdinfo/{call.integer(0)}", 2**17))
            if 0 < len(members) <= _MAX_DESCRIPTORS:
                return Wait(tuple(sorted(map(int, members))), _milliseconds(call.integer(3)))
    return None


def _read(pid: int, address: int, size: int) -> bytes:
    if not size:
        return b""
    with closing(ProcessMemory(pid)) as memory:
        if len(data := memory.read(address, size)) < size:
            raise OSError("the argument can't be read")
        return data


def _milliseconds(timeout: int) -> float | None:
    return timeout / 1000 if timeout >= 0 else None


def _seconds(pid: int, address: int, unit: float = 1e-9) -> float | None:
    """Of a timespec, or with another unit, a timeval."""
    if not address:
        return None
    whole, part = struct.unpack("qq", _read(pid, address, 16))
    return float(whole + part * unit)


def _until(pid: int, address: int, clock: int) -> Wait:
    if (moment := _seconds(pid, address)) is None:
        return Wait()
    return Wait((), max(moment - time.clock_gettime(clock), 0.0), is_deadline=True)


def _polled(pid: int, address: int, count: int) -> tuple[int, ...]:
    return tuple(fd for fd, _, _ in struct.iter_unpack("ihh", _read(pid, address, 8 * count)) if fd >= 0)


def _selected(pid: int, addresses: tuple[int, ...], count: int) -> tuple[int, ...]:
    bits = 0
    for address in filter(None, addresses):
        bits |= int.from_bytes(_read(pid, address, (count + 7) // 8), "little")
    return tuple(fd for fd in range(count) if bits >> fd & 1)
