"""Where a thread is: the frame that best represents its stack, and that frame as text."""

from collections.abc import Sequence

from fleetprof.common.source_paths import installed_module, is_application, short_path
from fleetprof.model import summary
from fleetprof.profile.model import Frame

_FORK_FILES = ("/multiprocessing/popen_fork.py", "/billiard/popen_fork.py")


def describe_frame(frame: Frame | summary.Frame) -> str:
    """`load_batch (app/data.py:12)`"""
    if not frame.file:
        return frame.function
    return f"{frame.function} ({short_path(frame.file)}{f':{frame.line}' if frame.line else ''})"


def describe_call(call: summary.LibraryCall | None, value: float) -> str:
    """`, 92% of it in QuerySet.__iter__`. `value` is that of the function that makes the call."""
    share = min(call.value / value, 1.0) if call and value else 0.0
    return f", {share:.0%} of it in {call_name(call)}" if call and round(share, 2) else ""


def call_name(call: Frame | summary.Frame) -> str:
    """A library's function as its callers write it: `requests.get`, `json.dumps` or `QuerySet.__iter__`."""
    function, path = call.function, short_path(call.file)
    # Memory profiles and Python 3.10 give no class, and a bare `__iter__` says nothing without its file.
    if function.startswith("_") and "." not in function and call.file:
        return f"{function} ({path})"
    if not (function.isidentifier() and path.endswith(".py")) or is_application(call.file):
        return function
    parts = path.removesuffix(".py").split("/")
    is_exported = parts[-1] != "__init__" and (installed_module(call.file) or parts[0] == "asyncio")
    return ".".join([*(parts[:1] if is_exported else parts), function]).replace(".__init__.", ".")


def is_fork_frame(frame: Frame) -> bool:
    """A forked child keeps the frames of its parent's call. They say nothing about the child's own work."""
    return frame.file.endswith(_FORK_FILES)


def since_fork(stack: Sequence[Frame]) -> Sequence[Frame]:
    return stack[max((depth for depth, frame in enumerate(stack) if is_fork_frame(frame)), default=0) :]


def own_frame(stack: Sequence[Frame], packages: tuple[str, ...] = ()) -> Frame | None:
    """The application's innermost frame."""
    return next(
        (frame for frame in reversed(since_fork(stack)) if is_application(frame.file, packages)), None
    )


def representative_frame(
    stack: Sequence[Frame], shared: int | None = None, packages: tuple[str, ...] = ()
) -> Frame:
    """The frame to name when saying where a thread is. `stack` is outermost first.

    The first choice is the application's innermost frame below the `shared` frames that its peers also have.
    The standard library is the last choice, because many different waits end in the same few functions there.
    """
    start = len(stack) - len(since_fork(stack))
    if shared is not None and (own := own_frame(stack[max(start, shared) :], packages)):
        return own
    for frame in reversed(stack[start:]):
        if is_application(frame.file) or ("-packages/" in frame.file and frame.file.endswith(".py")):
            return frame
    return stack[-1]
