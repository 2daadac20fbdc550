"""Chooses a thread that can be borrowed: used by gdb for a few calls into the C library, and then resumed.

The calls take the locks of malloc and of the dynamic loader, so the thread must hold none of them. It is at
such a safe point when it runs the code of the interpreter or of an ordinary library, or when it sleeps in a
system call that is not a wait for one of the C library's locks.
"""

import re
import signal
from array import array

from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.address_space import AddressSpace
from fleetprof_workers.probe.linux.system_calls import SystemCall, blocked_at

# Before glibc 2.34, dlopen and the thread functions had libraries of their own.
C_LIBRARY = re.compile(r"/lib(?:c|dl|pthread)(?:-[\d.]+)?\.so")
_STACK_BYTES_SEARCHED = 2**15
# Code that our calls use, or that runs under the loader's lock or for an allocator. Allocators themselves are
# recognised by their `malloc`.
_UNSAFE_CODE = re.compile(r"^\[|/ld-[^/]*$|/lib(gcc_s|stdc\+\+|unwind)[^/]*$|/_memray\.|^/memfd:fleetprof")


def thread_states(pid: int) -> dict[int, str]:
    """The main thread comes first."""
    tids = sorted(procfs.thread_ids(pid), key=lambda tid: (tid != pid, tid))
    return {tid: stat.state for tid in tids if (stat := procfs.stat(pid, tid))}


def sleepers(pid: int, states: dict[int, str]) -> dict[int, SystemCall]:
    """Call this before gdb attaches. Afterwards, a blocked call looks like one that was about to return."""
    found = {tid: blocked_at(pid, tid) for tid, state in states.items() if state == "S"}
    return {tid: position for tid, position in found.items() if position and not position.may_hold_a_lock}


def choose(
    memory: AddressSpace, tids: list[int], asleep: dict[int, SystemCall], *, only_sleepers: bool
) -> int | None:
    """The process must be stopped. Prefers a sleeping thread, so the GIL's holder runs during our calls."""
    c_library = memory.code_ranges(C_LIBRARY)
    running = None
    for tid in tids:
        now, before = blocked_at(memory.pid, tid), asleep.get(tid)
        if now is None or _would_lose_handler(memory.pid, tid):
            continue
        if running is None and _in_ordinary_code(memory, now) and _is_python_thread(memory, tid, now):
            running = tid
        # On some architectures the kernel has already moved the pc back, to restart the call.
        same_call = before and before.program_counter - now.program_counter in (0, 4)
        still_asleep = before and same_call and now.stack_pointer == before.stack_pointer
        if still_asleep and _within(now.program_counter, c_library) and _is_python_thread(memory, tid, now):
            return tid
    return None if only_sleepers else running


def _would_lose_handler(pid: int, tid: int) -> bool:
    """gdb ends a call with SIGSEGV or SIGTRAP. If the thread blocks it, the kernel resets its handler."""
    blocked, caught = procfs.signals(pid, "SigBlk", tid), procfs.signals(pid, "SigCgt", tid)
    return bool(blocked & caught & {signal.SIGSEGV, signal.SIGTRAP})


def _in_ordinary_code(memory: AddressSpace, position: SystemCall) -> bool:
    path = memory.path_of_code(position.program_counter)
    if path is None or C_LIBRARY.search(path) or _UNSAFE_CODE.search(path):
        return False
    # This detects allocators such as jemalloc and tcmalloc, under any name or linked into the program.
    return memory.function_address(re.compile(f"^{re.escape(path)}$"), "malloc") is None


def _is_python_thread(memory: AddressSpace, tid: int, position: SystemCall) -> bool:
    """A native library's own thread may have a tiny stack, or belong to an allocator."""
    if tid == memory.pid and position.stack_pointer in memory.main_stack:
        return True
    interpreter = memory.code_ranges(memory.interpreter)
    stack = memory.read(position.stack_pointer & ~7, _STACK_BYTES_SEARCHED)
    return any(_within(word, interpreter) for word in array("Q", stack[: len(stack) & ~7]))


def _within(address: int, code: list[range]) -> bool:
    return any(address in addresses for addresses in code)
