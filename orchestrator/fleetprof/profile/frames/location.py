"""Where a thread is: the frame that best represents its stack, and that frame as text."""

from collections.abc import Sequence

from fleetprof.common.source_paths import is_application, short_path
from fleetprof.model import summary
from fleetprof.profile.model import Frame

_FORK_FILES = ("/multiprocessing/popen_fork.py", "/billiard/popen_fork.py")


def describe_frame(frame: Frame | summary.Frame) -> str:
    """`load_batch (app/data.py:12)`"""
    if not frame.file:
        return frame.function
    return f"{frame.function} ({short_path(frame.file)}{f':{frame.line}' if frame.line else ''})"


def representative_frame(stack: Sequence[Frame], shared: int | None = None) -> Frame:
    """The frame to name when saying where a thread is. `stack` is outermost first.

    The first choice is the application's innermost frame below the `shared` frames that its peers also have.
    The standard library is the last choice, because many different waits end in the same few functions there.
    """
    # A forked child keeps the frames of its parent's call. They say nothing about the child's own work.
    start = max((depth for depth, frame in enumerate(stack) if frame.file.endswith(_FORK_FILES)), default=0)
    own = stack[max(start, shared) :] if shared is not None else ()
    for frame in reversed(own):
        if is_application(frame.file):
            return frame
    for frame in reversed(stack[start:]):
        if is_application(frame.file) or ("-packages/" in frame.file and frame.file.endswith(".py")):
            return frame
    return stack[-1]
