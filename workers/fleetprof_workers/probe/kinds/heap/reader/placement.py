"""Keeps a census off the cores that its target runs on, where the node has others."""

import os
import time
from contextlib import suppress

from fleetprof_workers.probe.linux import procfs

_PERIOD_SECONDS = 0.1
_MAX_THREADS = 64


class Placement:
    """A census sleeps often, and the kernel may wake it on the target's core."""

    def __init__(self, pid: int) -> None:
        self._pid, self._allowed, self._due_at = pid, os.sched_getaffinity(0), 0.0

    def update(self) -> None:
        if (now := time.monotonic()) < self._due_at:
            return
        self._due_at = now + _PERIOD_SECONDS
        threads = procfs.thread_ids(self._pid)[:_MAX_THREADS]
        busy = {procfs.core_if_runnable(self._pid, thread) for thread in threads}
        # A cpuset may have changed meanwhile.
        with suppress(OSError):
            os.sched_setaffinity(0, self._allowed - busy or self._allowed)
