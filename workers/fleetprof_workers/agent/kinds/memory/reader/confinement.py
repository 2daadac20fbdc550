"""Giving up every right that the target doesn't have."""

import ctypes
import os
import resource
import signal
import sys
from typing import Any

_CLONE_NEWNS, _CLONE_NEWIPC, _CLONE_NEWPID, _CLONE_NEWNET = 0x20000, 0x8000000, 0x20000000, 0x40000000
_MS_REC_PRIVATE, _MS_RDONLY_NOSUID_NODEV_NOEXEC = 0x44000, 0xF
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 1, 4, 38
_CAPABILITY_VERSION_3 = 0x20080522
_MAX_DATA_BYTES = 4 * 2**30

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(option: int, value: int) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def confine(orders: dict[str, Any], root_fd: int, mounts_fd: int) -> bool:
    """True if paths now mean what they mean to the target."""
    same_files = _same_file(root_fd, "/") and _same_file(mounts_fd, "/proc/self/ns/mnt")
    # From here on, an import could run the target's code.
    sys.meta_path.clear()
    same_files = _enter(root_fd, mounts_fd) or same_files
    os.close(root_fd)
    os.close(mounts_fd)
    for limit, value in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, orders["cpu_seconds"]),
        (resource.RLIMIT_DATA, _MAX_DATA_BYTES),
        (resource.RLIMIT_FSIZE, orders["max_output_bytes"]),
    ):
        _, hard = resource.getrlimit(limit)
        lowest = value if hard == resource.RLIM_INFINITY else min(value, hard)
        resource.setrlimit(limit, (lowest, lowest))
    _become(orders["uid"], orders["gid"], orders["groups"])
    return same_files


def _same_file(fd: int, path: str) -> bool:
    return os.path.samestat(os.fstat(fd), os.stat(path))


def _enter(root_fd: int, mounts_fd: int) -> bool:
    """Goes on as a child inside, or else as this process and gives False.

    A security policy can forbid any of the steps, and there is no way back from half of them.
    """
    heard, said = os.pipe()
    if child := os.fork():
        os.close(said)
        status = _wait_for(child)
        # Not by its exit status, which a hostile capture could choose so as to be read outside.
        if os.read(heard, 1):
            os._exit(status)
        return False
    os.close(heard)
    try:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # A copy of the target's mounts, with no network and no other process in sight.
        _checked(_libc.setns(mounts_fd, _CLONE_NEWNS))
        os.fchdir(root_fd)
        _checked(_libc.unshare(_CLONE_NEWNS | _CLONE_NEWPID | _CLONE_NEWNET | _CLONE_NEWIPC))
        _checked(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC_PRIVATE), None))
        os.chroot(".")
        if child := os.fork():
            os._exit(_wait_for(child))
        # memray opens the capture again through /proc/self, which the target's own /proc may not have for us.
        _checked(
            _libc.mount(b"proc", b"/proc", b"proc", ctypes.c_ulong(_MS_RDONLY_NOSUID_NODEV_NOEXEC), None)
        )
    except OSError:
        os._exit(1)
    os.write(said, b"+")
    os.close(said)
    return True


def _wait_for(child: int) -> int:
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status if status >= 0 else 128 - status


def _become(uid: int, gid: int, groups: list[int]) -> None:
    try:
        os.setgroups(groups)
        os.setresgid(gid, gid, gid)
    except PermissionError:
        # An ordinary user's agent. The kernel lets it trace only processes of its own user and group.
        if uid != os.geteuid():
            raise
    os.setresuid(uid, uid, uid)
    # A change of user leaves capabilities in place if the target is root, or if the agent wasn't.
    _checked(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()))
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_DUMPABLE, 0)
    # A change of user clears it.
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
