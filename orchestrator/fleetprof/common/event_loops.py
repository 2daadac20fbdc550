"""Whether a thread's stack is in an event loop, and in one of its callbacks. Frames are outermost first."""

from collections.abc import Container, Sequence
from typing import Literal, NamedTuple

# Function, file and line.
_Frame = tuple[str, str, int]
LoopType = Literal["asyncio", "gevent"]

# The frames that run a loop, by the end of their file's path. uvloop has none, so its callers stand for it.
_LOOP_FRAMES = {
    "/asyncio/events.py": {"_run"},
    "/asyncio/base_events.py": {"_run_once", "run_forever"},
    "/asyncio/runners.py": {"run"},
    "/uvloop/__init__.py": {"run"},
    "/aiohttp/web.py": {"run_app"},
}
_LOOP_NAMES = set().union(*_LOOP_FRAMES.values())
# Called from those, but part of the loop, or of starting and closing it.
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
    in_callback: bool


def loop_position(frames: Sequence[_Frame], callers: Container[_Frame] = ()) -> LoopPosition | None:
    """`callers` are further frames that are known to run uvloop."""
    # A notebook's kernel runs each cell as a callback, by design.
    if any("/ipykernel/" in file for _, file, _ in frames):
        return None
    for depth in reversed(range(len(frames))):
        function, file, _ = frame = frames[depth]
        name = function.rpartition(".")[2]
        if frame in callers or (name in _LOOP_NAMES and _is_loop_frame(name, file)):
            is_deeper = depth + 1 < len(frames)
            is_own = is_deeper and name != "_run" and frames[depth + 1][1].endswith(_MACHINERY)
            return LoopPosition("asyncio", is_deeper and not is_own)
    if frames and frames[0][1].endswith("/gevent/hub.py"):
        return LoopPosition("gevent", any("/gevent/" not in file for _, file, _ in frames))
    return None


def _is_loop_frame(name: str, file: str) -> bool:
    return any(name in names and file.endswith(ending) for ending, names in _LOOP_FRAMES.items())


def is_in_greenlet(frames: Sequence[_Frame]) -> bool:
    """Only meaningful in a process that uses greenlets. gevent's own pool of threads blocks by design."""
    if not frames or frames[0][1].endswith("/gevent/threadpool.py"):
        return False
    return frames[0][0].rpartition(".")[2] not in _THREAD_ROOTS
