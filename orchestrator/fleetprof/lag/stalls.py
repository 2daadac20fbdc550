"""Finding the code that blocks an event loop, without blaming code that merely ran after the stall."""

import time
from types import FrameType
from typing import NamedTuple

from fleetprof.lag.loop_timer import LoopTimer

# A thread that wakes later than this was kept from running, most likely by the GIL.
_FIRST_SAMPLE_SLACK_SECONDS = 0.02
_LATER_SAMPLE_SLACK_SECONDS = 0.05
_MAX_SAMPLES = 3
_MAX_FRAMES = 256

_GIL_HELD = (
    "The watcher couldn't run during the stall: a C call or a garbage collection held the GIL, or the whole "
    "process was stopped or short of CPU. The profile shows the cause only if it went on or came back."
)
_JUST_ENDED = "The stall ended just as the watcher looked. A lower `on_lag` would catch it while it lasts."
_NO_CALLBACK = "The loop was in no Python code: a C function was its callback, or other threads starved it."
_MANY_CALLBACKS = (
    "That was one of several callbacks in a row, so the loop may be overloaded rather than blocked."
)


class StalledFrame(NamedTuple):
    function: str
    file: str
    line: int


class LoopStall(NamedTuple):
    # How late the loop was when the stall was seen. The stall may have lasted longer.
    late_seconds: float
    # Innermost first. Empty where no function can be blamed.
    frames: list[StalledFrame]
    detail: str = ""


def missed_stall(late_seconds: float, on_lag: float) -> LoopStall:
    """A stall that ended before the watcher could read the loop's stack."""
    just_ended = late_seconds - on_lag <= _LATER_SAMPLE_SLACK_SECONDS
    return LoopStall(late_seconds, [], _JUST_ENDED if just_ended else _GIL_HELD)


def examine(timer: LoopTimer, due: float, on_lag: float, overslept: float) -> LoopStall:
    """Called when the tick at `due` is over `on_lag` late. This thread itself woke `overslept` late."""
    late = time.monotonic() - due
    stack, callback = _sample(timer)
    if overslept <= _FIRST_SAMPLE_SLACK_SECONDS and timer.due == due:
        time.sleep(_FIRST_SAMPLE_SLACK_SECONDS)
        moved_on = _sample(timer)[1] not in (callback, None) and timer.due == due
        return _blame(late, stack, _MANY_CALLBACKS if moved_on else "")
    # Whatever kept this thread waiting may be over. A callback is blamed only if it still blocks the loop.
    pause = max(min(overslept, on_lag) / 2, _FIRST_SAMPLE_SLACK_SECONDS)
    for _ in range(_MAX_SAMPLES):
        began, earlier = time.monotonic(), callback
        time.sleep(pause)
        on_time = time.monotonic() - began - pause <= _LATER_SAMPLE_SLACK_SECONDS
        stack, callback = _sample(timer)
        if timer.due != due:
            return missed_stall(timer.late_tick.seconds if timer.late_tick else late, on_lag)
        if on_time and callback is earlier:
            return _blame(time.monotonic() - due, stack, "")
    late = time.monotonic() - due
    return _blame(late, stack, _MANY_CALLBACKS) if on_time else LoopStall(late, [], _GIL_HELD)


def _blame(late: float, stack: list[StalledFrame], detail: str) -> LoopStall:
    return LoopStall(late, stack, detail if stack else _NO_CALLBACK)


def _sample(timer: LoopTimer) -> tuple[list[StalledFrame], FrameType | None]:
    """The loop's stack, and its callback's outermost frame, which identifies the callback."""
    frames = timer.callback_frames()
    stack = [
        StalledFrame(frame.f_code.co_qualname, frame.f_code.co_filename, max(frame.f_lineno or 0, 0))
        for frame in frames[:_MAX_FRAMES]
    ]
    return stack, frames[-1] if frames else None
