"""Detects a pause by py-spy that lasts too long.

py-spy stops a target's threads one by one. A thread in an uninterruptible wait (a disk, NFS, a GPU driver)
can't stop until the wait is over, and py-spy holds the others for as long as that takes.
"""

import asyncio
import time

from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.supervised.runner import first_of

REASON = "has a thread in an uninterruptible wait"
# How long one such wait may last: during a dump, and during a recording.
DUMP_SECONDS = 0.08
RECORDING_SECONDS = 0.5
_CHECK_SECONDS = 0.05


class PauseWatch:
    def __init__(self, pid: int, limit_seconds: float) -> None:
        self._pid, self._limit_seconds = pid, limit_seconds
        # By thread and its CPU time, which tells one long wait from many short ones.
        self._waiting_since: dict[tuple[int, float], float] = {}
        self.longest_seconds = 0.0

    @property
    def is_stuck(self) -> bool:
        return self.longest_seconds >= self._limit_seconds

    def check(self) -> bool:
        """Takes a reading, and returns `is_stuck`."""
        now, before = time.monotonic(), self._waiting_since
        self._waiting_since = {}
        for tid in procfs.thread_ids(self._pid):
            stat = procfs.stat(self._pid, tid)
            if stat and stat.state == "D" and (schedule := procfs.schedule(self._pid, tid)):
                wait = (tid, schedule.cpu_seconds)
                self._waiting_since[wait] = before.get(wait, now)
        self.longest_seconds = now - min(self._waiting_since.values(), default=now)
        return self.is_stuck

    async def is_stuck_already(self) -> bool:
        """Takes time only if a thread is in such a wait now."""
        deadline = time.monotonic() + self._limit_seconds + _CHECK_SECONDS
        while not self.check() and self._waiting_since and time.monotonic() < deadline:
            await asyncio.sleep(_CHECK_SECONDS)
        return self.is_stuck

    async def wait(self, *events: asyncio.Event) -> None:
        """Until one of the events is set, or a thread is stuck."""
        while True:
            await first_of(*events, timeout=_CHECK_SECONDS)
            if any(event.is_set() for event in events) or self.check():
                return
