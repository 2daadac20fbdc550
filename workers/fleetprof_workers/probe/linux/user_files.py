"""Reads a file as a process's own user could: under its root, and with its permissions."""

import errno
import os
import stat
import weakref
from contextlib import ExitStack
from typing import NamedTuple

from fleetprof_workers.probe.linux import procfs

_CAP_DAC_OVERRIDE_OR_READ_SEARCH = 0b110
_MAX_LINKS = 40
_READ, _SEARCH = 4, 1


class UserFile(NamedTuple):
    # Its name after all symbolic links.
    name: str
    content: bytes
    # The last time that it changed, or that its path may have led to another file.
    changed_at: float


class UserFiles:
    """Keeps the process's root open, so it works after the process has exited. Raises OSError."""

    def __init__(self, pid: int) -> None:
        pid = procfs.live_thread(pid)
        status = procfs.status(pid)
        if "Uid" not in status:
            raise ProcessLookupError
        # The last of the four ids is the one that file systems check.
        self._uid = int(status["Uid"].split()[3])
        self._gids = {int(status["Gid"].split()[3]), *map(int, status["Groups"].split())}
        capabilities = int(status["CapEff"], 16)
        self._reads_all = self._uid == 0 and bool(capabilities & _CAP_DAC_OVERRIDE_OR_READ_SEARCH)
        self._cwd = os.readlink(f"/proc/{pid}/cwd")
        self._root = os.open(f"/proc/{pid}/root", os.O_PATH)
        # A read that hangs on a dead mount can outlive its caller, so only the last user may close it.
        weakref.finalize(self, os.close, self._root)

    def read(self, path: str, max_bytes: int) -> UserFile:
        """The target chose the path. It is followed name by name, so no link can lead out of its root."""
        pending = os.path.join(self._cwd, path).split("/")[::-1]
        opened, name, changed_at, links = [self._root], "", 0.0, 0
        with ExitStack() as cleanup:
            while pending:
                name = pending.pop()
                if name:
                    self._require(opened[-1], _SEARCH)
                if name in ("", ".", ".."):
                    del opened[max(len(opened) - (name == ".."), 1) :]
                    continue
                # O_PATH lets us reject a device or a pipe without really opening it.
                handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=opened[-1])
                cleanup.callback(os.close, handle)
                found = os.fstat(handle)
                # A folder's two times change together when a file is added to it. A rename changes only one.
                if not stat.S_ISDIR(found.st_mode) or found.st_ctime_ns != found.st_mtime_ns:
                    changed_at = max(changed_at, found.st_ctime)
                if not stat.S_ISLNK(found.st_mode):
                    opened.append(handle)
                    continue
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, "too many links")
                destination = os.readlink("", dir_fd=handle)
                del opened[1 if destination.startswith("/") else len(opened) :]
                pending += destination.split("/")[::-1]
            found = os.fstat(opened[-1])
            if not (stat.S_ISREG(found.st_mode) and 0 < found.st_size <= max_bytes):
                raise OSError(errno.EINVAL, "not a regular file of a usual size")
            self._require(opened[-1], _READ)
            with open(f"/proc/self/fd/{opened[-1]}", "rb") as file:
                content = file.read(max_bytes)
                return UserFile(name, content, max(changed_at, os.fstat(file.fileno()).st_ctime))

    def _require(self, handle: int, permission: int) -> None:
        found = os.fstat(handle)
        if self._reads_all:
            return
        is_owner = found.st_uid == self._uid
        shift = 6 if is_owner else 3 if found.st_gid in self._gids else 0
        # An access control list can deny what the mode allows.
        if not found.st_mode >> shift & permission or (not is_owner and _has_acl(handle)):
            raise PermissionError(errno.EACCES, "the target's user may not read it")


def _has_acl(handle: int) -> bool:
    try:
        return bool(os.getxattr(f"/proc/self/fd/{handle}", "system.posix_acl_access"))
    except OSError as error:
        return error.errno not in (errno.ENODATA, errno.ENOTSUP)
