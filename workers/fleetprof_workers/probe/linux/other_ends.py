"""Finds the process at the other end of a pipe or a Unix socket, and the holder of a file lock.

It looks through the open files of other processes, the nearest relatives first. /proc/locks would be quicker,
but reading it makes every process on the host wait to take a lock, and it names a lock's first owner even
after that has exited.
"""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice

from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.awaited import END_OF_FILE, LockRequest

_SEARCH_SECONDS = 0.2
_MAX_RELATIVES = 256
_LOCK = re.compile(r"^lock:\s+\d+: (\w+) +\w+ +(\w+) +\S+ +\w+:\w+:(\d+) (\d+) (\w+)", re.MULTILINE)
_INODE = re.compile(r"^ino:\s+(\d+)", re.MULTILINE)
_DELETED = " (deleted)"


def pipe_end(pid: int, link: str, *, reads: bool) -> int:
    """The one other process that has the opposite end, or 0. `reads` says which end `pid` waits at."""

    def has_end(other: int, descriptor: int, found: str) -> bool:
        return found == link and procfs.is_readable(other, descriptor) != reads

    return _only_holder(pid, has_end)


def socket_end(pid: int, peer_link: str) -> int:
    return _only_holder(pid, lambda _, __, found: found == peer_link)


def _only_holder(pid: int, matches: Callable[[int, int, str], bool]) -> int:
    """Forks inherit descriptors, and nothing says which of several holders uses one.

    A shell or a launcher only passes its own on, so a holder's ancestors don't count.
    """
    holders = set(_holders(pid, matches))
    parents = {stat.parent for stat in map(procfs.stat, holders) if stat}
    leaves = holders - parents
    return leaves.pop() if len(leaves) == 1 and leaves != {pid} else 0


def lock_holder(pid: int, path: str, descriptor: int | None, request: LockRequest | None) -> int:
    """A process whose lock excludes the request, or 0. Without a request, any lock on the file counts."""
    own = _INODE.search(procfs.read_text(f"/proc/{pid}/fdinfo/{descriptor}"))
    name = os.path.basename(path.removesuffix(_DELETED))

    def holds(other: int, number: int, found: str) -> bool:
        # In another container the same file has another path.
        if not (os.path.basename(found.removesuffix(_DELETED)) == name if own else found == path):
            return False
        locks = _LOCK.findall(procfs.read_text(f"/proc/{other}/fdinfo/{number}", 2**16))
        is_waiter = (other, number) == (pid, descriptor)
        return not is_waiter and any(
            (not own or inode == own[1])
            and (request is None or _excludes(request, family, mode, first, last))
            for family, mode, inode, first, last in locks
            # A process's own POSIX locks never block it.
            if not (family == "POSIX" and other == pid)
        )

    # Children inherit a lock of `flock`, and the oldest holder is the one that took it.
    ages = ((stat.start_ticks, other) for other in _holders(pid, holds) if (stat := procfs.stat(other)))
    return min(ages, default=(0, 0))[1]


def _excludes(request: LockRequest, family: str, mode: str, first: str, last: str) -> bool:
    end = END_OF_FILE if last == "EOF" else int(last) + 1
    overlaps = max(int(first), request.span.start) < min(end, request.span.stop)
    return request.by_flock == (family == "FLOCK") and overlaps and (mode == "WRITE" or not request.is_shared)


def child_of(pid: int, inner_id: int) -> int:
    """From its id in its parent's PID namespace, or -1 for an only child. 0 if there is none."""
    children = procfs.children(pid)
    if inner_id < 0:
        return children[0] if len(children) == 1 else 0
    return next((child for child in children[:_MAX_RELATIVES] if procfs.inner_id(child) == inner_id), 0)


def _holders(pid: int, matches: Callable[[int, int, str], bool]) -> Iterator[int]:
    deadline = time.thread_time() + _SEARCH_SECONDS
    parent = stat.parent if (stat := procfs.stat(pid)) else 0
    relatives = (islice(procfs.descendants(each), _MAX_RELATIVES) for each in (pid, parent))
    for other in dict.fromkeys(chain([pid, parent], *relatives, procfs.pids())):
        with suppress(OSError):
            for descriptor in map(int, os.listdir(f"/proc/{other}/fd")):
                if time.thread_time() > deadline:
                    return
                if matches(other, descriptor, procfs.link(other, descriptor)):
                    yield other
                    break
