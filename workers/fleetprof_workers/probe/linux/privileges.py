"""Gives up this process's rights, before it parses what a target has made."""

import ctypes
import errno
import os
import signal
import struct

from fleetprof.common.linux import libc
from fleetprof_workers.probe import arch

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 4, 22, 38
_CAPABILITY_VERSION_3 = 0x20080522
_SECCOMP_FILTER, _ALLOW, _FAIL = 2, 0x7FFF0000, 0x50000 | errno.EPERM
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER_AT, _ARCH_AT = 0, 4
# Those with which a process manages its memory, uses the descriptors that it has, and exits.
_HARMLESS_CALLS = (
    "read", "write", "close", "fstat", "lseek", "mmap", "mprotect", "munmap", "brk", "rt_sigreturn",
    "pread64", "mremap", "madvise", "sendto", "recvmsg", "fcntl", "futex", "exit_group", "newfstatat",
)  # fmt: skip


def checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(option: int, value: int, address: int = 0) -> None:
    checked(libc.prctl(option, value, address, 0, 0))


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def drop_privileges(uid: int, gid: int, groups: list[int]) -> None:
    try:
        os.setgroups(groups)
        os.setresgid(gid, gid, gid)
    except PermissionError:
        # The agent is not root. The kernel lets it trace only processes of its own user and group anyway.
        if uid != os.geteuid():
            raise
    os.setresuid(uid, uid, uid)
    # A change of user leaves capabilities in place if the target is root, or if the agent wasn't.
    checked(libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()))
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_DUMPABLE, 0)
    # Changing user cleared this setting.
    die_with_parent()


def allow_only_harmless_calls() -> None:
    """After this, the process can open no file or socket, and can signal or trace no process."""
    numbers = [arch.SYSTEM_CALLS[name] for name in _HARMLESS_CALLS]
    steps = [
        (_LOAD, 0, 0, _ARCH_AT),
        (_JUMP_IF_EQUAL, 0, len(numbers) + 1, arch.AUDIT_ARCH),
        (_LOAD, 0, 0, _NUMBER_AT),
        *((_JUMP_IF_EQUAL, len(numbers) - at, 0, number) for at, number in enumerate(numbers)),
        (_RETURN, 0, 0, _FAIL),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    _prctl(_PR_SET_SECCOMP, _SECCOMP_FILTER, ctypes.addressof(program))
