"""The reader's sandbox. It drops every privilege that the target doesn't have."""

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


def confine(request: dict[str, Any], root_fd: int, mounts_fd: int) -> bool:
    """Returns whether this process now sees the same files as the target."""
    same_files = _same_file(root_fd, "/") and _same_file(mounts_fd, "/proc/self/ns/mnt")
    # From here on, an import could run the target's code.
    sys.meta_path.clear()
    same_files = _enter_sandbox(root_fd, mounts_fd) or same_files
    os.close(root_fd)
    os.close(mounts_fd)
    for limit, value in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, request["cpu_seconds"]),
        (resource.RLIMIT_DATA, _MAX_DATA_BYTES),
        (resource.RLIMIT_FSIZE, request["max_output_bytes"]),
    ):
        _, hard = resource.getrlimit(limit)
        lowest = value if hard == resource.RLIM_INFINITY else min(value, hard)
        resource.setrlimit(limit, (lowest, lowest))
    _drop_privileges(request["uid"], request["gid"], request["groups"])
    return same_files


def _same_file(fd: int, path: str) -> bool:
    return os.path.samestat(os.fstat(fd), os.stat(path))


def _enter_sandbox(root_fd: int, mounts_fd: int) -> bool:
    """Returns True in a child that is inside the sandbox, or False in this process if that failed.

    It forks because a security policy can forbid any of the steps, and the earlier ones can't be undone.
    """
    ready_read, ready_write = os.pipe()
    if child := os.fork():
        os.close(ready_write)
        status = _wait_for(child)
        # Don't rely on the exit status. A hostile capture could choose it, to be parsed outside the sandbox.
        if os.read(ready_read, 1):
            os._exit(status)
        return False
    os.close(ready_read)
    try:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # A copy of the target's mounts, with no network and no other processes.
        _checked(_libc.setns(mounts_fd, _CLONE_NEWNS))
        os.fchdir(root_fd)
        _checked(_libc.unshare(_CLONE_NEWNS | _CLONE_NEWPID | _CLONE_NEWNET | _CLONE_NEWIPC))
        _checked(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC_PRIVATE), None))
        os.chroot(".")
        if child := os.fork():
            os._exit(_wait_for(child))
        # memray reopens the capture through /proc/self, and the target's own /proc may not list this process.
        _checked(
            _libc.mount(b"proc", b"/proc", b"proc", ctypes.c_ulong(_MS_RDONLY_NOSUID_NODEV_NOEXEC), None)
        )
    except OSError:
        os._exit(1)
    os.write(ready_write, b"+")
    os.close(ready_write)
    return True


def _wait_for(child: int) -> int:
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status if status >= 0 else 128 - status


def _drop_privileges(uid: int, gid: int, groups: list[int]) -> None:
    try:
        os.setgroups(groups)
        os.setresgid(gid, gid, gid)
    except PermissionError:
        # The agent is not root. The kernel lets it trace only processes of its own user and group anyway.
        if uid != os.geteuid():
            raise
    os.setresuid(uid, uid, uid)
    # A change of user leaves capabilities in place if the target is root, or if the agent wasn't.
    _checked(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()))
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_DUMPABLE, 0)
    # Changing user cleared this setting.
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
