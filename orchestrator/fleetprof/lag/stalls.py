"""Finding what holds up a loop, without blaming code that only happened to run next."""

import time
from types import FrameType
from typing import NamedTuple

from fleetprof.lag.loop_timer import Pulse

# A thread that wakes later than this was kept from running, most likely by the GIL.
_FIRST_LOOK_SLACK_SECONDS = 0.02
_LATER_LOOK_SLACK_SECONDS = 0.05
_MOST_LOOKS = 3
_MOST_FRAMES = 256

_GIL_HELD = (
    "The watcher couldn't run during the stall: a C call or a garbage collection held the GIL, or the whole "
    "process was stopped or short of CPU. The profile shows the cause only if it went on or came back."
)
_JUST_ENDED = "The stall ended just as the watcher looked. A lower `on_lag` would catch it in the act."
_NO_CALLBACK = "The loop was in no Python code: a C function was its callback, or other threads starved it."
_MANY_CALLBACKS = (
    "That was one of several callbacks in a row, so the loop may be overloaded rather than blocked."
)


class Place(NamedTuple):
    function: str
    file: str
    line: int


class Stall(NamedTuple):
    # As far as it had got when it was seen.
    late_seconds: float
    # Innermost first. Empty where no function can be blamed.
    frames: list[Place]
    detail: str = ""


def missed(late_seconds: float, on_lag: float) -> Stall:
    """A stall that was over before the watcher could look."""
    just_ended = late_seconds - on_lag <= _LATER_LOOK_SLACK_SECONDS
    return Stall(late_seconds, [], _JUST_ENDED if just_ended else _GIL_HELD)


def examine(pulse: Pulse, due: float, on_lag: float, overslept: float) -> Stall:
    """The beat of `due` is over `on_lag` late, and this thread woke `overslept` later than it meant to."""
    late = time.monotonic() - due
    places, callback = _look(pulse)
    if overslept <= _FIRST_LOOK_SLACK_SECONDS and pulse.due == due:
        time.sleep(_FIRST_LOOK_SLACK_SECONDS)
        moved_on = _look(pulse)[1] not in (callback, None) and pulse.due == due
        return _blame(late, places, _MANY_CALLBACKS if moved_on else "")
    # Whatever kept this thread waiting may be over. A callback is blamed only if it then goes on stalling.
    pause = max(min(overslept, on_lag) / 2, _FIRST_LOOK_SLACK_SECONDS)
    for _ in range(_MOST_LOOKS):
        began, earlier = time.monotonic(), callback
        time.sleep(pause)
        on_time = time.monotonic() - began - pause <= _LATER_LOOK_SLACK_SECONDS
        places, callback = _look(pulse)
        if pulse.due != due:
            return missed(pulse.lapse.seconds if pulse.lapse else late, on_lag)
        if on_time and callback is earlier:
            return _blame(time.monotonic() - due, places, "")
    late = time.monotonic() - due
    return _blame(late, places, _MANY_CALLBACKS) if on_time else Stall(late, [], _GIL_HELD)


def _blame(late: float, places: list[Place], detail: str) -> Stall:
    return Stall(late, places, detail if places else _NO_CALLBACK)


def _look(pulse: Pulse) -> tuple[list[Place], FrameType | None]:
    """Where the loop is, and the outermost frame of its callback, which tells one callback from the next."""
    frames = pulse.callback_frames()
    places = [
        Place(frame.f_code.co_qualname, frame.f_code.co_filename, max(frame.f_lineno or 0, 0))
        for frame in frames[:_MOST_FRAMES]
    ]
    return places, frames[-1] if frames else None
