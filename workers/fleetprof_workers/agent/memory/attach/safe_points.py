"""Which thread can be borrowed for a few calls into the C library.

The calls take malloc's locks and the loader's, so the thread must hold none of them. That is so when it runs
the interpreter's own code, or sleeps in a system call that is not a wait for one of the C library's locks.
"""

import os
from array import array
from typing import NamedTuple

from fleetprof_workers.agent.memory.attach.image import C_LIBRARY, Image

_FUTEX = {"x86_64": 202, "aarch64": 98}.get(os.uname().machine)
_FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_COMMAND = 0, 9, 0x7F
# What the word of one of glibc's internal locks holds while a thread waits for it.
_CONTENDED = 2
_STACK_BYTES_SEARCHED = 4096


class Position(NamedTuple):
    """A line of /proc/PID/task/TID/syscall."""

    # -1 outside a system call.
    syscall: int
    arguments: list[int]
    sp: int
    pc: int

    @property
    def may_hold_a_lock(self) -> bool:
        if self.syscall != _FUTEX:
            return self.syscall < 0
        command, value = self.arguments[1] & _FUTEX_COMMAND, self.arguments[2] & 0xFFFFFFFF
        return not (command == _FUTEX_WAIT_BITSET or (command == _FUTEX_WAIT and value != _CONTENDED))


def _read(pid: int, tid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/task/{tid}/{name}", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _position(pid: int, tid: int) -> Position | None:
    """None while the thread runs."""
    fields = _read(pid, tid, "syscall").split()
    if len(fields) < 3:
        return None
    *arguments, sp, pc = (int(field, 16) for field in fields[1:])
    return Position(int(fields[0]), arguments, sp, pc)


def lock_wait(pid: int, tid: int) -> Position | None:
    position = _position(pid, tid)
    return position if position and position.syscall == _FUTEX else None


def thread_states(pid: int) -> dict[int, str]:
    """The main thread comes first."""
    tids = sorted(map(int, os.listdir(f"/proc/{pid}/task")), key=lambda tid: (tid != pid, tid))
    return {tid: _read(pid, tid, "stat").rpartition(") ")[2][:1] for tid in tids}


def sleepers(pid: int, states: dict[int, str]) -> dict[int, Position]:
    """Must be read before the stop, after which a blocked call looks like one that was about to return."""
    found = {tid: _position(pid, tid) for tid, state in states.items() if state == "S"}
    return {tid: position for tid, position in found.items() if position and not position.may_hold_a_lock}


def choose(image: Image, tids: list[int], slept: dict[int, Position], *, only_sleepers: bool) -> int | None:
    """Among the threads of a stopped process. A sleeper is best: the holder of the GIL goes on meanwhile."""
    interpreter, c_library = image.code_of(image.interpreter), image.code_of(C_LIBRARY)
    running = None
    for tid in tids:
        now, before = _position(image.pid, tid), slept.get(tid)
        if now is None:
            continue
        if running is None and _within(now.pc, interpreter):
            running = tid
        # On some architectures the kernel has already stepped back to repeat the call.
        still_asleep = before and now.sp == before.sp and before.pc - now.pc in (0, 4)
        # A native library's own thread may have a tiny stack, or belong to an allocator.
        if (
            still_asleep
            and _within(now.pc, c_library)
            and (tid == image.pid or _came_from_python(image, now))
        ):
            return tid
    return None if only_sleepers else running


def _came_from_python(image: Image, position: Position) -> bool:
    interpreter = image.code_of(image.interpreter)
    stack = image.read(position.sp & ~7, _STACK_BYTES_SEARCHED)
    return any(_within(word, interpreter) for word in array("Q", stack[: len(stack) & ~7]))


def _within(address: int, code: list[range]) -> bool:
    return any(address in addresses for addresses in code)
