"""Frames and calls as text."""

from fleetprof.common.source_paths import installed_module, is_application, short_path
from fleetprof.model import summary
from fleetprof.profile.model import Frame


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
