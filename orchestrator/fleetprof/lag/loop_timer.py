"""A repeating timer on the event loop. The watcher's thread reads how late it is."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple


class LateTick(NamedTuple):
    due: float
    seconds: float


class LoopTimer:
    """Only the loop's thread writes here, one whole value at a time, so no lock is needed."""

    def __init__(self, period: float, on_lag: float, on_tick: Callable[[], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self._period, self._on_lag, self._on_tick = period, on_lag, on_tick
        self._thread_id = threading.get_ident()
        # How many frames the loop itself has below a callback. asyncio and uvloop differ.
        self._own_depth: int | None = None
        # When the next tick should come, on the monotonic clock.
        self.due = time.monotonic()
        # The last tick that came more than `on_lag` late.
        self.late_tick: LateTick | None = None
        self._handle: asyncio.Handle = self.loop.call_soon(self._tick)

    def stop(self) -> None:
        self._handle.cancel()
        self._advance(float("inf"))

    def _tick(self) -> None:
        if self._own_depth is None:
            self._own_depth = len(_stack_from(sys._getframe())) - 1
        self._advance(self._period)
        self._handle = self.loop.call_later(self._period, self._tick)
        self._on_tick()

    def _advance(self, period: float) -> None:
        now = time.monotonic()
        if now - self.due > self._on_lag:
            self.late_tick = LateTick(self.due, now - self.due)
        self.due = now + period

    def callback_frames(self) -> list[FrameType]:
        """From another thread: the frames of the callback that the loop is in, if any, innermost first."""
        frames = _stack_from(sys._current_frames().get(self._thread_id))
        return frames[: max(len(frames) - (self._own_depth or 0), 0)]


def _stack_from(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames
