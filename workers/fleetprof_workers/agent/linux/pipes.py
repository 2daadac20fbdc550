"""Finds children that are blocked because their parent doesn't read a pipe. It pauses nothing."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from fleetprof_workers.agent.linux import procfs

# The numbers of read and readv; of write and writev; and of wait4 and waitid.
_READS, _WRITES, _WAITS = {
    "x86_64": (("0", "19"), ("1", "20"), ("61", "247")),
    "aarch64": (("63", "65"), ("64", "66"), ("260", "95")),
}.get(os.uname().machine, ((), (), ()))
_MAX_DESCENDANTS = 64
_MAX_THREADS = 64


class Writer(NamedTuple):
    """Two readings are equal only if the writer hasn't run between them."""

    pid: int
    descriptor: int
    pipe: str
    schedule: procfs.Schedule | None


def blocked_writers(pid: int) -> set[Writer]:
    descendants = list(islice(procfs.descendants(pid), _MAX_DESCENDANTS))
    writers = {writer for child in descendants for writer in _writers(child)}
    if not writers:
        return writers
    # In a pipeline, the next program is the one that should read.
    unread = set(_pipes(pid, readable=True)) - {_link(child, 0) for child in descendants}
    return {writer for writer in writers if writer.pipe in unread}


def waits_for(pid: int, thread_id: int, writer: Writer) -> bool:
    """Whether the thread waits for a child to exit, or on another of the writer's pipes."""
    number, descriptor = _call(pid, thread_id)
    if number in (*_READS, *_WRITES):
        pipe = _link(pid, descriptor)
        return pipe != writer.pipe and pipe in set(_pipes(writer.pid))
    return number in _WAITS


def _writers(pid: int) -> Iterator[Writer]:
    for thread_id in procfs.thread_ids(pid)[:_MAX_THREADS]:
        number, descriptor = _call(pid, thread_id)
        if number in _WRITES and (pipe := _link(pid, descriptor)).startswith("pipe:"):
            yield Writer(pid, descriptor, pipe, procfs.schedule(pid, thread_id))


def _call(pid: int, thread_id: int) -> tuple[str, int]:
    """The number and the first argument of the system call in which a thread sleeps."""
    call = procfs.read_text(f"/proc/{pid}/task/{thread_id}/syscall").split()
    return (call[0], int(call[1], 16)) if len(call) == 9 else ("", -1)


def _link(pid: int, descriptor: int | str) -> str:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return ""


def _pipes(pid: int, *, readable: bool = False) -> Iterator[str]:
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            if (link := _link(pid, descriptor)).startswith("pipe:"):
                # The link's own mode shows how the file was opened.
                with suppress(OSError):
                    if not readable or os.lstat(f"/proc/{pid}/fd/{descriptor}").st_mode & 0o400:
                        yield link
