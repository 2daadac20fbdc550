"""Native frames, and a dump without them."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from fleetprof.common.source_paths import is_native
from fleetprof.profile.model import Profile
from fleetprof.profile.samples import StackFrame
from fleetprof.profile.stack_table import StackTable, renumbered

if TYPE_CHECKING:
    from fleetprof.model import summary

_TABLES = ("frames", "stacks", "stack_labels")


def is_native_frame(frame: StackFrame | summary.Frame) -> bool:
    """Without debug information, a native frame has no line, and its file is the program or the library."""
    has_no_source = not frame.line and bool(frame.file) and not frame.file.endswith((".py", ">"))
    return has_no_source or is_native(frame.file)


def without_native_frames(profile: Profile) -> Profile:
    """For comparing dumps. Threads in one Python call differ in native frames, if that call polls.

    A dump's `locals` no longer match its frames. Read them from the original.
    """
    native = {index for index, frame in enumerate(profile.frames) if is_native_frame(frame)}
    if not native:
        return profile
    stripped = replace(profile, **{name: getattr(profile, name).copy() for name in _TABLES})
    table = StackTable(stripped)

    @cache
    def strip(stack: int) -> int:
        return table.stack_of_indexes(
            tuple(i for i in profile.stacks[stack] if i not in native), profile.labels_of(stack)
        )

    stripped.processes = [renumbered(process, strip, strip) for process in profile.processes]
    return stripped
