"""Keeps a census within its share of the CPU, its memory and its time, and reports its progress."""

import time
from collections.abc import Callable

from fleetprof_workers.probe.cpython.heap.census import Stop
from fleetprof_workers.probe.kinds.heap.shared_status import SharedStatus

# Shorter sleeps aren't worth a system call. Longer ones would delay a cancel.
_MIN_SLEEP_SECONDS, _MAX_SLEEP_SECONDS = 0.01, 0.2
_MIN_CORES = 0.01


class Governor:
    def __init__(self, status: SharedStatus, memory_bytes: int, seconds: float) -> None:
        self._status, self._memory_bytes = status, memory_bytes
        self._due_at, self._cpu_seconds = time.monotonic(), time.process_time()
        self._deadline = self._due_at + seconds
        # Why the reading must stop: `memory`, `time` or `cancel`.
        self.stopped_by: str | None = None
        self._is_cancelled = False
        self.before_work: Callable[[], None] = lambda: None

    def cancel(self) -> None:
        self._is_cancelled = True

    def reading(self, objects: int, size: int, memory_needed: int) -> None:
        self._status.objects, self._status.bytes, self._status.is_searching = objects, size, False
        self.pace()
        limits = {
            "cancel": self._is_cancelled,
            "memory": memory_needed > self._memory_bytes,
            "time": time.monotonic() > self._deadline,
        }
        self.stopped_by = next((name for name, is_reached in limits.items() if is_reached), None)
        if self.stopped_by and objects:
            raise Stop

    def searching(self) -> None:
        self._status.is_searching = True
        self.pace()

    def pace(self) -> None:
        """Sleeps until the CPU time that was used fits the share. After a cancel it hurries to finish."""
        used, self._cpu_seconds = time.process_time() - self._cpu_seconds, time.process_time()
        self._due_at = max(self._due_at + used / max(self._status.cores, _MIN_CORES), time.monotonic() - 0.1)
        while not self._is_cancelled and (wait := self._due_at - time.monotonic()) > _MIN_SLEEP_SECONDS:
            time.sleep(min(wait, _MAX_SLEEP_SECONDS))
        self.before_work()
