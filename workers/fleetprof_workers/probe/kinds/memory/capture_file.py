"""The file that the target writes its capture to.

The agent creates it without a name, and sends the target a descriptor. So there is no path to replace with a
symlink, nobody else can open the file, and it disappears even if the agent or the target is killed.
"""

import ctypes
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fleetprof.common.errors import FleetprofError
from fleetprof.common.linux import libc
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.probe.linux import cgroups, procfs
from fleetprof_workers.probe.process.target import TargetProcess

_TMPFS = 0x01021994
_LEAST_FREE_BYTES = 2**20


class CaptureFile(NamedTuple):
    fd: int
    limit_bytes: int
    # Which limit was the lowest, for the warning.
    limited_by: str

    @property
    def size(self) -> int:
        return os.fstat(self.fd).st_size


@contextmanager
def capture_file(target: TargetProcess, max_bytes: int) -> Iterator[CaptureFile]:
    try:
        file = tempfile.TemporaryFile(prefix="fleetprof-")  # noqa: SIM115 - closed just below
    except OSError as error:
        raise FleetprofError(
            ErrorCode.PROFILER_FAILED,
            f"The agent can't create a capture file in its temporary folder: {error}.",
            "Point TMPDIR at a folder on a disk with free space.",
        ) from error
    with file:
        fd = file.fileno()
        # memray reopens the file, through /proc and as the target's user.
        try:
            os.fchown(fd, target.uid, -1)
        except OSError:
            os.fchmod(fd, 0o666)
        disk = os.fstatvfs(fd)
        if disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES:
            raise FleetprofError(
                ErrorCode.PROFILER_FAILED,
                "The agent's temporary folder is full, so it has no room for a capture file.",
                "Free some space there, or point TMPDIR at another disk.",
            )
        limits = [
            (max_bytes, "--max-capture-bytes"),
            (disk.f_bavail * disk.f_frsize // 2, "half of the free space in the agent's temporary folder"),
        ]
        if own := re.search(r"Max file size +(\d+)", procfs.read_text(f"/proc/{target.pid}/limits")):
            limits.append((int(own[1]) // 2, "half of the target's own limit on the size of a file"))
        # Pages of a tmpfs count against the writer's cgroup, and can't be reclaimed.
        if _is_in_memory(fd) and (free := cgroups.free_bytes(target.pid)) is not None:
            limits.append((free // 4, "a quarter of the target's free memory, as TMPDIR is a tmpfs"))
        yield CaptureFile(fd, *min(limits))


def _is_in_memory(fd: int) -> bool:
    # The first field of `struct statfs` is the type.
    fields = (ctypes.c_long * 32)()
    return bool(libc.fstatfs(fd, fields) == 0 and fields[0] == _TMPFS)
