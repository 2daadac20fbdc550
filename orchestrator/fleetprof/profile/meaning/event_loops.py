"""Whether a thread's stack is in an event loop, and in one of its callbacks."""

from collections.abc import Container, Sequence
from typing import Literal, NamedTuple

from fleetprof.profile.meaning.known_frames import roles

# Function, file and line.
_Frame = tuple[str, str, int]
LoopType = Literal["asyncio", "gevent"]

# Called from a loop's frames, but part of the loop, or of starting and closing it.
_MACHINERY = (
    "/selectors.py",
    "/asyncio/base_events.py",
    "/asyncio/runners.py",
    "/asyncio/selector_events.py",
)
# The first frame of a thread. A greenlet's stack starts at its own function instead.
_THREAD_ROOTS = ("<module>", "_run_module_as_main", "_bootstrap")


class LoopPosition(NamedTuple):
    type: LoopType
    # The first frame of the callback that it is running.
    callback: _Frame | None

    @property
    def in_callback(self) -> bool:
        return self.callback is not None


def loop_position(frames: Sequence[_Frame], callers: Container[_Frame] = ()) -> LoopPosition | None:
    """`callers` are further frames that are known to run uvloop."""
    # A notebook's kernel runs each cell as a callback, by design.
    if any("/ipykernel/" in file for _, file, _ in frames):
        return None
    for depth in reversed(range(len(frames))):
        known = roles(frames[depth])
        if frames[depth] in callers or "loop" in known or "callback" in known:
            is_deeper = depth + 1 < len(frames)
            is_own = is_deeper and "callback" not in known and frames[depth + 1][1].endswith(_MACHINERY)
            return LoopPosition("asyncio", frames[depth + 1] if is_deeper and not is_own else None)
    if frames and frames[0][1].endswith("/gevent/hub.py"):
        return LoopPosition("gevent", next((frame for frame in frames if "/gevent/" not in frame[1]), None))
    return None


def is_in_greenlet(frames: Sequence[_Frame]) -> bool:
    """Only meaningful in a process that uses greenlets. gevent's own pool of threads blocks by design."""
    if not frames or frames[0][1].endswith("/gevent/threadpool.py"):
        return False
    return frames[0][0].rpartition(".")[2] not in _THREAD_ROOTS
