"""Chooses a thread that can be borrowed: used by gdb for a few calls into the C library, and then resumed.

The calls take the locks of malloc and of the dynamic loader, so the thread must hold none of them. It is at
such a safe point when it runs the code of the interpreter or of an ordinary library, or when it sleeps in a
system call that is not a wait for one of the C library's locks.
"""

import os
import re
import signal
from array import array
from typing import NamedTuple

from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.linux.address_space import AddressSpace

# Before glibc 2.34, dlopen and the thread functions had libraries of their own.
C_LIBRARY = re.compile(r"/lib(?:c|dl|pthread)(?:-[\d.]+)?\.so")
_FUTEX = {"x86_64": 202, "aarch64": 98}.get(os.uname().machine)
_FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_COMMAND = 0, 9, 0x7F
# The futex value of one of glibc's internal locks while a thread waits for it.
_CONTENDED = 2
_CALL_END_SIGNALS = 1 << signal.SIGSEGV - 1 | 1 << signal.SIGTRAP - 1
_STACK_BYTES_SEARCHED = 2**15
# Code that our calls use, or that runs under the loader's lock or for an allocator. Allocators themselves are
# recognised by their `malloc`.
_UNSAFE_CODE = re.compile(r"^\[|/ld-[^/]*$|/lib(gcc_s|stdc\+\+|unwind)[^/]*$|/_memray\.|^/memfd:fleetprof")


class ThreadRegisters(NamedTuple):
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


def _position(pid: int, tid: int) -> ThreadRegisters | None:
    """Returns None while the thread is running."""
    fields = procfs.read_text(f"/proc/{pid}/task/{tid}/syscall").split()
    if len(fields) < 3:
        return None
    *arguments, sp, pc = (int(field, 16) for field in fields[1:])
    return ThreadRegisters(int(fields[0]), arguments, sp, pc)


def lock_wait(pid: int, tid: int) -> ThreadRegisters | None:
    position = _position(pid, tid)
    return position if position and position.syscall == _FUTEX else None


def thread_states(pid: int) -> dict[int, str]:
    """The main thread comes first."""
    tids = sorted(procfs.thread_ids(pid), key=lambda tid: (tid != pid, tid))
    return {tid: stat.state for tid in tids if (stat := procfs.stat(pid, tid))}


def sleepers(pid: int, states: dict[int, str]) -> dict[int, ThreadRegisters]:
    """Call this before gdb attaches. Afterwards, a blocked call looks like one that was about to return."""
    found = {tid: _position(pid, tid) for tid, state in states.items() if state == "S"}
    return {tid: position for tid, position in found.items() if position and not position.may_hold_a_lock}


def choose(
    memory: AddressSpace, tids: list[int], asleep: dict[int, ThreadRegisters], *, only_sleepers: bool
) -> int | None:
    """The process must be stopped. Prefers a sleeping thread, so the GIL's holder runs during our calls."""
    c_library = memory.code_ranges(C_LIBRARY)
    running = None
    for tid in tids:
        now, before = _position(memory.pid, tid), asleep.get(tid)
        if now is None or _would_lose_handler(memory.pid, tid):
            continue
        if running is None and _in_ordinary_code(memory, now) and _is_python_thread(memory, tid, now):
            running = tid
        # On some architectures the kernel has already moved the pc back, to restart the call.
        still_asleep = before and now.sp == before.sp and before.pc - now.pc in (0, 4)
        if still_asleep and _within(now.pc, c_library) and _is_python_thread(memory, tid, now):
            return tid
    return None if only_sleepers else running


def _would_lose_handler(pid: int, tid: int) -> bool:
    """gdb ends a call with SIGSEGV or SIGTRAP. If the thread blocks it, the kernel resets its handler."""
    status = procfs.status(pid, tid)
    return bool(int(status.get("SigBlk", "0"), 16) & int(status.get("SigCgt", "0"), 16) & _CALL_END_SIGNALS)


def _in_ordinary_code(memory: AddressSpace, position: ThreadRegisters) -> bool:
    path = memory.path_of_code(position.pc)
    if path is None or C_LIBRARY.search(path) or _UNSAFE_CODE.search(path):
        return False
    # This detects allocators such as jemalloc and tcmalloc, under any name or linked into the program.
    return memory.function_address(re.compile(f"^{re.escape(path)}$"), "malloc") is None


def _is_python_thread(memory: AddressSpace, tid: int, position: ThreadRegisters) -> bool:
    """A native library's own thread may have a tiny stack, or belong to an allocator."""
    if tid == memory.pid and position.sp in memory.main_stack:
        return True
    interpreter = memory.code_ranges(memory.interpreter)
    stack = memory.read(position.sp & ~7, _STACK_BYTES_SEARCHED)
    return any(_within(word, interpreter) for word in array("Q", stack[: len(stack) & ~7]))


def _within(address: int, code: list[range]) -> bool:
    return any(address in addresses for addresses in code)
