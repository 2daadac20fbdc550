"""Where a process came from."""

import time

from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.process.roles import is_multiprocessing_command

_MAX_ANCESTORS = 16


def starter_of(pid: int) -> int:
    """Its parent or, for the child of a fork server, the process that uses that server. 0 if it has gone."""
    stat = procfs.stat(pid)
    if stat is None:
        return 0
    parent = procfs.stat(stat.parent) if stat.is_fork else None
    if parent and not parent.is_fork and "forkserver import main" in " ".join(procfs.arguments(stat.parent)):
        return parent.parent
    return stat.parent


def named_ancestor(pid: int) -> int | None:
    """The nearest ancestor whose command line is its own, and not multiprocessing's."""
    for _ in range(_MAX_ANCESTORS):
        if not (pid := starter_of(pid)):
            return None
        if not is_multiprocessing_command(procfs.arguments(pid)):
            return pid
    return None


def program_started_at(pid: int) -> float | None:
    """In Unix seconds. A fork runs the code that its parent loaded, so None if that parent has gone."""
    image = procfs.image_id(pid)
    for _ in range(_MAX_ANCESTORS):
        stat = procfs.stat(pid)
        if stat is None or procfs.image_id(pid) != image:
            return None
        if not stat.is_fork:
            # The kernel rounds a start time down to a clock tick.
            return time.time() - stat.age_seconds + 1 / procfs.CLOCK_TICKS
        pid = stat.parent
    return None
