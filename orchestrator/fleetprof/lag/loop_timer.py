"""The part of a watcher that runs on the loop: a timer, whose lateness another thread can see."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple


class Lapse(NamedTuple):
    due: float
    seconds: float


class Pulse:
    """Only the loop's thread writes here, one whole value at a time, so no lock is needed."""

    def __init__(self, period: float, on_lag: float, on_beat: Callable[[], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self._period, self._on_lag, self._on_beat = period, on_lag, on_beat
        self._thread_id = threading.get_ident()
        # How many frames the loop itself has below a callback. asyncio and uvloop differ.
        self._own_depth: int | None = None
        # When the next beat should come, on the monotonic clock.
        self.due = time.monotonic()
        # The last beat that came more than `on_lag` late.
        self.lapse: Lapse | None = None
        self._timer: asyncio.Handle = self.loop.call_soon(self._beat)

    def stop(self) -> None:
        self._timer.cancel()
        self._move_on(float("inf"))

    def _beat(self) -> None:
        if self._own_depth is None:
            self._own_depth = len(_stack_from(sys._getframe())) - 1
        self._move_on(self._period)
        self._timer = self.loop.call_later(self._period, self._beat)
        self._on_beat()

    def _move_on(self, period: float) -> None:
        now = time.monotonic()
        if now - self.due > self._on_lag:
            self.lapse = Lapse(self.due, now - self.due)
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
