"""All that depends on the processor, which is x86-64 or arm64. Registers have their numbers in DWARF."""

import _thread
import os
import re
from typing import NamedTuple

X86_64, ARM64 = "x86_64", "aarch64"
MACHINE = os.uname().machine
IS_KNOWN, IS_ARM = MACHINE in (X86_64, ARM64), MACHINE == ARM64
# Unless a program asks for more. On x86-64 the top bit is unused too.
ADDRESS_LIMIT = 2**48

# Each call's number on x86-64 and on arm64, which lacks the oldest.
_NUMBERS = {
    "accept": (43, 202), "accept4": (288, 242), "brk": (12, 214), "clock_nanosleep": (230, 115),
    "close": (3, 57), "connect": (42, 203), "epoll_pwait": (281, 22), "epoll_wait": (232, None),
    "exit_group": (231, 94), "fcntl": (72, 25), "fdatasync": (75, 83), "flock": (73, 32), "fstat": (5, 80),
    "fsync": (74, 82), "futex": (202, 98), "lseek": (8, 62), "madvise": (28, 233), "mmap": (9, 222),
    "mprotect": (10, 226), "mremap": (25, 216), "munmap": (11, 215), "nanosleep": (35, 101),
    "newfstatat": (262, 79), "openat": (257, 56), "perf_event_open": (298, 241), "poll": (7, None),
    "ppoll": (271, 73), "pread64": (17, 67), "pselect6": (270, 72), "pwrite64": (18, 68), "read": (0, 63),
    "readv": (19, 65), "recvfrom": (45, 207), "recvmsg": (47, 212), "restart_syscall": (219, 128),
    "rt_sigreturn": (15, 139), "sched_setattr": (314, 274), "select": (23, None), "sendfile": (40, 71),
    "sendmsg": (46, 211), "sendto": (44, 206), "tgkill": (234, 131), "wait4": (61, 260),
    "waitid": (247, 95), "write": (1, 64), "writev": (20, 66),
}  # fmt: skip
SYSTEM_CALLS = {name: n for name, both in _NUMBERS.items() if IS_KNOWN and (n := both[IS_ARM]) is not None}
AUDIT_ARCH = 0xC00000B7 if IS_ARM else 0xC000003E


class CLibraries(NamedTuple):
    # Where a pthread keeps the kernel's thread id. Older versions of musl have 0 at the first offset.
    glibc_id: int
    musl_ids: tuple[int, ...]
    # How much larger glibc's mutex is than on x86-64, for which layouts.csv is written.
    extra_mutex_bytes: int


C_LIBRARIES = {X86_64: CLibraries(0x2D0, (0x30, 0x38), 0), ARM64: CLibraries(0xD0, (0x20,), 8)}
PTHREAD_ID_OFFSETS = (C_LIBRARIES[MACHINE].glibc_id, C_LIBRARIES[MACHINE].musl_ids[0]) if IS_KNOWN else ()

# The reader loads this file, and stays small without `threading`.
_FENCE = _thread.allocate_lock()


def finish_reads() -> None:
    """arm64 may reorder two reads of shared memory, but not across a lock's release and its next taking."""
    for _ in range(2 * IS_ARM):
        with _FENCE:
            pass


# Across a call, compilers find a frame only through the stack pointer or one of these.
BASE_REGISTERS: tuple[int, ...]
CALLEE_SAVED: tuple[int, ...]
# The general registers of a perf sample, and of ptrace's NT_PRSTATUS, in their order there.
PERF_REGISTERS: tuple[int, ...]
PTRACE_REGISTERS: tuple[int | None, ...]

if IS_ARM:
    # A call leaves its return address in a register, and not on the stack.
    FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER, PROGRAM_COUNTER = 29, 30, 31, 32
    BASE_REGISTERS = CALLEE_SAVED = (FRAME_POINTER,)
    PERF_REGISTER_MASK, PERF_REGISTERS = 2**33 - 1, tuple(range(33))
    PTRACE_REGISTERS = PERF_REGISTERS
    CALL_BYTES = 4
    # `blr`, with or without pointer authentication, and `bl`.
    _INDIRECT, _DIRECT = rb".[\x00-\x0f]\x3f[\xd6\xd7]\Z", rb"...[\x94-\x97]\Z"
else:
    FRAME_POINTER, STACK_POINTER, RETURN_ADDRESS, PROGRAM_COUNTER = 6, 7, 16, 16
    BASE_REGISTERS, CALLEE_SAVED = (3, 6), (3, 6, 12, 13, 14, 15)
    PERF_REGISTER_MASK, PERF_REGISTERS = 0xFF01FF, (0, 3, 2, 1, 4, 5, 6, 7, 16, *range(8, 16))
    PTRACE_REGISTERS = (15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5, None, 16, None, None, 7)
    CALL_BYTES = 7
    # An indirect call has an operand of one of several lengths.
    _INDIRECT = rb"\xff([\x10-\x13\x16\x17\xd0-\xd7]|[\x14\x50-\x57].|\x54..|[\x15\x90-\x97].{4}|\x94.{5})\Z"
    _DIRECT = rb"\xe8.{4}\Z"
# These match code that ends with a call.
CALL, INDIRECT_CALL = re.compile(_DIRECT + b"|" + _INDIRECT, re.DOTALL), re.compile(_INDIRECT, re.DOTALL)

# The rest reads the start of a function on x86-64. On arm64, frame pointers serve instead.
PROLOGUE_BYTES = 96
# The stub through which a library calls another. Some linkers give it no unwind table.
STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25")
_PUSHES = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?((?:\x41?[\x50-\x57])+)")
# `sub $N, %rsp` with one byte or four, and `add $-128, %rsp`.
_RESERVE = re.compile(rb"\x48\x83\xec([\x00-\x7f])|\x48\x81\xec(.{4})|\x48\x83\xc4(\x80)", re.DOTALL)


def pushed_bytes(prologue: bytes) -> int:
    """By the `push` instructions with which a function starts."""
    found = _PUSHES.match(prologue)
    return 8 * len(found[1].replace(b"\x41", b"")) if found else 0


def reserved_bytes(prologue: bytes) -> list[int]:
    """How much a function with this start may have taken for its variables, the likeliest first."""
    found = _RESERVE.search(prologue)
    return [int.from_bytes(found[found.lastindex or 0], "little"), 0] if found else [0]
