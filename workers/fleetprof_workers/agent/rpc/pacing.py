"""Starts the members of a batch a few at a time, so that single requests don't wait behind them.

Starting a sampler costs far more CPU than running it. Dozens of starts at once would leave the agent's own
event loop without a core for seconds.
"""

import asyncio
import os
import time

from fleetprof_workers.probe.capture.context import Capture, NodeResources
from fleetprof_workers.probe.capture.locks import Slots
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import Collector
from fleetprof_workers.probe.samplers.selection import Samplers

_POLL_SECONDS = 0.005
# The longest that a member gives way to calls that are still arriving.
_ARRIVAL_SECONDS = 0.1
# A start that takes longer is waiting for its target, and no longer holds up the others.
_START_SECONDS = 1.0


class Turns:
    """Lets one caller through at a time, when no more are arriving.

    gRPC accepts calls in order, and slowly while the event loop has other work. A single request that comes
    just after a batch would wait for all of that work.
    """

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._arrivals = self._seen_arrivals = 0

    async def wait(self) -> None:
        self._arrivals += 1
        async with self._lock:
            give_up_at = time.monotonic() + _ARRIVAL_SECONDS
            while self._seen_arrivals != self._arrivals and time.monotonic() < give_up_at:
                self._seen_arrivals = self._arrivals
                await asyncio.sleep(_POLL_SECONDS)
            await asyncio.sleep(0)


class PacedSamplers(Samplers):
    def __init__(self, node: NodeResources) -> None:
        super().__init__(node)
        self._at_once = max(len(os.sched_getaffinity(0)), 2)
        self._queue = Slots(1)
        # The captures that may still be starting, with the time until which they count, by their ids.
        self._starting: dict[int, tuple[Capture, float]] = {}

    async def record(
        self, capture: Capture, target: TargetProcess, stop: asyncio.Event, duration: float, lock: int
    ) -> Collector:
        # A tree's processes don't wait, because they share one clock, which may be running.
        if not capture.in_batch or capture.options.subprocesses:
            return await super().record(capture, target, stop, duration, lock)
        async with self._queue.hold(stop, in_batch=True):
            while self._count_starting() >= self._at_once and not stop.is_set():
                await asyncio.sleep(_POLL_SECONDS)
            self._starting[id(capture)] = capture, time.monotonic() + _START_SECONDS
        try:
            return await super().record(capture, target, stop, duration, lock)
        finally:
            del self._starting[id(capture)]

    def _count_starting(self) -> int:
        now = time.monotonic()
        return sum(each.first_sample_at is None and now < until for each, until in self._starting.values())
