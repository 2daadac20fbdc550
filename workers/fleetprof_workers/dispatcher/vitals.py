"""The worker's health readings. Its tick is reported as its control loop, and its main thread's lag as
its event loop's.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from fleetprof.runtime.readings import Readings
from fleetprof.store.health import REPORT_SECONDS
from fleetprof.store.worker_store import WorkerStore


class WorkerVitals(Readings):
    def __init__(self, store: WorkerStore) -> None:
        super().__init__()
        self._store = store
        self._tick_ended: float | None = None
        self._next_tick = self._next_report = 0.0

    @contextmanager
    def tick(self, next_tick: float) -> Iterator[None]:
        if self._tick_ended is not None:
            self.ran_late(time.monotonic() - self._next_tick)
            self.slept(max(self._next_tick - self._tick_ended, 0), time.monotonic() - self._tick_ended)
        try:
            with self.loop():
                yield
        finally:
            self._tick_ended, self._next_tick = time.monotonic(), next_tick

    def report_if_due(self, now: float, calls_in_flight: int) -> None:
        """`now` is when the tick began, so that reports don't drift against the ticks."""
        if now < self._next_report:
            return
        with self.phase("report"):
            self._store.report_vitals(self.vitals(calls_in_flight=calls_in_flight))
        if self._next_report:
            self.heartbeat_delays.append(time.monotonic() - self._next_report)
        self._next_report = now + REPORT_SECONDS
