"""Whether py-spy can find a target's libraries, which it needs to unwind and name native frames.

It opens each by the path in the target's memory map, but in its own file system. For a container, that is
no file or another build, whose symbols would be wrong.
"""

import os
from contextlib import suppress

from fleetprof_workers.probe.linux import elf, procfs
from fleetprof_workers.probe.linux.mappings import read_mappings


def is_static(program: str) -> bool:
    """Only such a program can run among a target's files without loading one of them."""
    with suppress(OSError, ValueError), open(program, "rb") as file:
        table = elf.segments(lambda offset, size: os.pread(file.fileno(), size, offset))
        return all(segment.kind != elf.PT_INTERP for segment in table)
    return False


def first_foreign(pid: int) -> str | None:
    """A file whose code the process runs, and which is another file, or none, in the agent's file system."""
    with suppress(OSError):
        for _, permissions, _, _, path in read_mappings(procfs.live_thread(pid)):
            if "x" in permissions and path.startswith("/"):
                theirs = _build_of(f"/proc/{pid}/root{path}")
                if theirs and theirs != _build_of(path):
                    return path
    return None


def _build_of(path: str) -> tuple[int, int] | None:
    # Not the device and inode, which differ between two containers of one image.
    with suppress(OSError):
        found = os.stat(path)
        return found.st_size, found.st_mtime_ns
    return None
