"""What a stack is waiting for. All stacks here are outermost first."""

from collections.abc import Sequence

from fleetprof.common.source_paths import is_application
from fleetprof.profile.frames.idle import is_idle_stack
from fleetprof.profile.model import Frame

_QUEUES = ("/multiprocessing/queues.py", "/billiard/queues.py")


def _name(frame: Frame) -> str:
    return frame.function.rpartition(".")[2]


def awaits_work(stack: Sequence[Frame]) -> bool:
    """The application's own waits in `threading` are excluded: they may be waits for a result, and hang."""
    if not is_idle_stack(stack):
        return False
    in_python = [frame for frame in stack if frame.file.endswith(".py")]
    in_threading = bool(in_python) and in_python[-1].file.endswith("/threading.py")
    return not (in_threading and any(is_application(frame.file) for frame in stack))


def joins_threads(stack: Sequence[Frame]) -> bool:
    """Whether a thread only waits for other threads to end."""
    return any(f.file.endswith("/threading.py") and _name(f) in ("join", "_shutdown") for f in stack)


def is_queue_get(frame: Frame) -> bool:
    return frame.file.endswith(_QUEUES) and _name(frame) in ("get", "get_payload")


def up_to_queue(stack: Sequence[Frame]) -> Sequence[Frame]:
    """Makes a pool's idle workers look equal, though one reads the queue and the rest wait for its lock."""
    depth = next((depth for depth, frame in enumerate(stack) if is_queue_get(frame)), None)
    return stack[: depth + 1] if depth is not None and is_idle_stack(stack) else stack
