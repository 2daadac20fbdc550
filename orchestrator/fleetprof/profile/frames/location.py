"""Frames and calls as text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fleetprof.common.source_paths import installed_module, is_application, short_path
from fleetprof.common.text import printable
from fleetprof.profile.samples import StackFrame

if TYPE_CHECKING:
    from fleetprof.model import summary

_LABEL = re.compile(r"(.+?) \((.+?)(?::\d+)?\)")


def describe_frame(frame: StackFrame | summary.Frame) -> str:
    """`load_batch (app/data.py:12)`"""
    if not frame.file:
        return frame.function
    return f"{frame.function} ({short_path(frame.file)}{f':{frame.line}' if frame.line else ''})"


def describe_exception(type: str, raised_at: StackFrame | summary.Frame | None) -> str:
    """`KeyError, raised in price (shop.py:12)`"""
    return f"{type}, raised in {describe_frame(raised_at)}" if raised_at else type


def describe_call(call: summary.LibraryCall | None, value: float) -> str:
    """`, 92% of it in QuerySet.__iter__`. `value` is that of the function that makes the call."""
    share = min(call.value / value, 1.0) if call and value else 0.0
    return f", {share:.0%} of it in {call_name(call)}" if call and round(share, 2) else ""


def call_name(call: StackFrame | summary.Frame) -> str:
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


def is_named(frame: tuple[str, str, int], name: str) -> bool:
    """A method can be named without its class. `run (jobs.py)`, with any line, is only that file's `run`."""
    function, file, _ = frame
    if function == name or function.endswith("." + name):
        return True
    label = _LABEL.fullmatch(name)
    return bool(label and label[1] == printable(function) and label[2] in (file, printable(short_path(file))))


def unique_name(function: str, file: str, others: Iterable[tuple[str, str, int]]) -> str:
    """The name by which `is_named` finds only this function. It has the file only if it needs it."""
    rivals = {other[1] for other in others if is_named(other, function) and other[:2] != (function, file)}
    if not (file and rivals):
        return function
    is_enough = short_path(file) not in map(short_path, rivals - {file})
    return printable(f"{function} ({short_path(file) if is_enough else file})")
