"""The recent timings that an API, a worker or an agent records about itself."""

import asyncio
import os
import socket
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fleetprof._version import __version__
from fleetprof.common.text import well_formed
from fleetprof.model.health import WINDOW, Vitals
from fleetprof.model.protocol import PROTOCOL

# A measured stall can be up to this much shorter than the real one.
_PROBE_SECONDS = 0.1


def _window() -> deque[float]:
    return deque(maxlen=WINDOW)


class Readings:
    """Not thread-safe."""

    def __init__(self) -> None:
        self._started_at = time.monotonic()
        self._loop_count = 0
        self._loop_ends, self._loop_durations, self._loop_delays = _window(), _window(), _window()
        self._phases: dict[str, deque[float]] = defaultdict(_window)
        self._expected_sleep: float | None = None
        self._actual_sleep: float | None = None
        self._worst_delay = 0.0
        self.queue_waits, self.heartbeat_delays = _window(), _window()

    @contextmanager
    def loop(self) -> Iterator[None]:
        """Times one iteration of the control loop, without its sleep."""
        began = time.monotonic()
        try:
            yield
        finally:
            self._loop_count += 1
            self._loop_ends.append(time.monotonic())
            self._loop_durations.append(self._loop_ends[-1] - began)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._phases[name].append(time.monotonic() - began)

    async def sleep(self, seconds: float) -> None:
        began = time.monotonic()
        await asyncio.sleep(seconds)
        self.slept(seconds, time.monotonic() - began)

    def slept(self, expected: float, actual: float) -> None:
        """Records the sleep, and the worst event-loop delay since the previous iteration."""
        self._expected_sleep, self._actual_sleep = expected, actual
        self._loop_delays.append(max(actual - expected, self._worst_delay))
        self._worst_delay = 0.0

    async def probe_event_loop(self) -> None:
        """Finds the stalls that begin and end within one sleep of the control loop."""
        while True:
            due = time.monotonic() + _PROBE_SECONDS
            await asyncio.sleep(_PROBE_SECONDS)
            self.ran_late(time.monotonic() - due)

    def ran_late(self, seconds: float) -> None:
        self._worst_delay = max(seconds, self._worst_delay)

    @property
    def last_delay(self) -> float:
        return self._loop_delays[-1] if self._loop_delays else 0.0

    def vitals(self, *, calls_in_flight: int, asyncio_tasks: int | None = None) -> Vitals:
        now, ends = time.monotonic(), self._loop_ends
        return Vitals(
            host=well_formed(socket.gethostname()),
            pid=os.getpid(),
            version=__version__,
            protocol=PROTOCOL,
            uptime=now - self._started_at,
            since_last_loop=now - ends[-1] if ends else None,
            loop_count=self._loop_count,
            loops_per_second=(len(ends) - 1) / (ends[-1] - ends[0]) if ends and ends[-1] > ends[0] else None,
            expected_sleep=self._expected_sleep,
            actual_sleep=self._actual_sleep,
            asyncio_tasks=asyncio_tasks,
            calls_in_flight=calls_in_flight,
            memory_bytes=_resident_bytes(),
            loop_duration=_rounded(self._loop_durations),
            phases={name: _rounded(readings) for name, readings in self._phases.items()},
            queue_wait=_rounded(self.queue_waits),
            heartbeat_delay=_rounded(self.heartbeat_delays),
            event_loop_delay=_rounded(self._loop_delays),
        )


def _rounded(readings: deque[float]) -> list[float]:
    # Redis's clock, which queue waits are read from, can be set back.
    return [round(reading, 5) if reading > 0 else 0.0 for reading in readings]


def _resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        # Imported only here. It costs a megabyte, and an agent always has /proc.
        import psutil

        return psutil.Process().memory_info().rss
