"""The reader's sandbox. It drops every privilege that the target doesn't have."""

import ctypes
import os
import resource
import sys
from typing import Any

from fleetprof.common.linux import libc
from fleetprof_workers.probe.linux.privileges import checked, die_with_parent, drop_privileges

_CLONE_NEWNS, _CLONE_NEWIPC, _CLONE_NEWPID, _CLONE_NEWNET = 0x20000, 0x8000000, 0x20000000, 0x40000000
_MS_REC_PRIVATE, _MS_RDONLY_NOSUID_NODEV_NOEXEC = 0x44000, 0xF
_MAX_DATA_BYTES = 4 * 2**30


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
    drop_privileges(request["uid"], request["gid"], request["groups"])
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
        die_with_parent()
        # A copy of the target's mounts, with no network and no other processes.
        checked(libc.setns(mounts_fd, _CLONE_NEWNS))
        os.fchdir(root_fd)
        checked(libc.unshare(_CLONE_NEWNS | _CLONE_NEWPID | _CLONE_NEWNET | _CLONE_NEWIPC))
        checked(libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC_PRIVATE), None))
        os.chroot(".")
        if child := os.fork():
            os._exit(_wait_for(child))
        # memray reopens the capture through /proc/self, and the target's own /proc may not list this process.
        checked(libc.mount(b"proc", b"/proc", b"proc", ctypes.c_ulong(_MS_RDONLY_NOSUID_NODEV_NOEXEC), None))
    except OSError:
        os._exit(1)
    os.write(ready_write, b"+")
    os.close(ready_write)
    return True


def _wait_for(child: int) -> int:
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status if status >= 0 else 128 - status
