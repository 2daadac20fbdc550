"""What native stacks need to know of the processor. Registers have their numbers in DWARF."""

import os
import re

HAS_NATIVE_STACKS = os.uname().machine == "x86_64"

FRAME_POINTER, STACK_POINTER, RETURN_ADDRESS = 6, 7, 16
# Across a call, compilers find a frame only through the stack pointer or one of these.
BASE_REGISTERS = (3, FRAME_POINTER)
CALLEE_SAVED = (3, 6, 12, 13, 14, 15)

PERF_EVENT_OPEN = 298
# The general registers of a perf sample: the mask that asks for them, and their order.
PERF_REGISTER_MASK = 0xFF01FF
PERF_REGISTERS = (0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15)
# By position in struct user_regs_struct.
PTRACE_REGISTERS = (15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5, None, 16, None, None, 7)
PTRACE_REGISTER_WORDS = 27

AUDIT_ARCH = 0xC000003E
# Those with which a process manages its memory, uses the descriptors that it has, and exits.
HARMLESS_SYSTEM_CALLS = {
    "read": 0, "write": 1, "close": 3, "fstat": 5, "lseek": 8, "mmap": 9, "mprotect": 10, "munmap": 11,
    "brk": 12, "rt_sigreturn": 15, "pread64": 17, "mremap": 25, "madvise": 28, "sendto": 44, "recvmsg": 47,
    "fcntl": 72, "futex": 202, "exit_group": 231, "newfstatat": 262,
}  # fmt: skip

CALL_BYTES, PROLOGUE_BYTES = 7, 96
# These match code that ends with a call. An indirect one has an operand of one of several lengths.
_INDIRECT = rb"\xff([\x10-\x13\x16\x17\xd0-\xd7]|[\x14\x50-\x57].|\x54..|[\x15\x90-\x97].{4}|\x94.{5})\Z"
CALL, INDIRECT_CALL = re.compile(rb"\xe8.{4}\Z|" + _INDIRECT, re.DOTALL), re.compile(_INDIRECT, re.DOTALL)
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
