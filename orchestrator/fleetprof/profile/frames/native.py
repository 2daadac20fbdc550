"""Native frames, and a profile without them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING

from fleetprof.common.source_paths import NO_FILE, is_native
from fleetprof.profile.model import Profile
from fleetprof.profile.samples import NO_FRAME, StackFrame, add_up
from fleetprof.profile.stack_table import StackTable, renumbered

if TYPE_CHECKING:
    from fleetprof.model import summary

_TABLES = ("frames", "stacks", "stack_labels")


GENERATED_CODE = "<generated code>"
_UNNAMED = "<unnamed code in "
# It stands where native frames are missing: no table leads past the frame after it, or there was no sample.
UNKNOWN_CALLERS = StackFrame("<unknown native frames>", NO_FILE, 0)
# These end the stack of a thread without Python code.
ASLEEP, SPINNING = StackFrame("<asleep>", "", 0), StackFrame("<spinning>", "", 0)
# It stands between a Python line and the frames of a pool's thread that works for it.
POOL_THREAD = StackFrame("<pool thread>", NO_FILE, 0)


def unnamed_code(library: str) -> str:
    return f"{_UNNAMED}{library}>"


def is_unnamed(frame: tuple[str, str, int]) -> bool:
    return frame[0].startswith((_UNNAMED, GENERATED_CODE))


def generated_by(library: str) -> StackFrame:
    """Code that is in no file stands with the library that has called it."""
    return StackFrame(GENERATED_CODE, library, 0)


def is_native_frame(frame: StackFrame | summary.Frame) -> bool:
    """Without debug information, a native frame has no line, and its file is the program or the library."""
    has_no_source = not frame.line and bool(frame.file) and not frame.file.endswith((".py", ">"))
    return has_no_source or is_native(frame.file)


def python_frames(frames: Iterable[StackFrame]) -> tuple[StackFrame, ...]:
    return tuple(frame for frame in frames if not is_native_frame(frame)) or (NO_FRAME,)


def native_call(frames: Sequence[StackFrame]) -> Sequence[StackFrame]:
    """The native frames that end a stack."""
    end = len(frames) - (frames[-1] in (ASLEEP, SPINNING))
    return frames[max((at + 1 for at in range(end) if not is_native_frame(frames[at])), default=0) : end]


def without_native_frames(profile: Profile) -> Profile:
    """For the rules, which know Python frames. Threads in one call differ in native frames, if it polls.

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
    stripped.pool = profile.pool and renumbered(profile.pool, strip, strip)
    for (_, before), (_, thread) in zip(profile.threads(), stripped.threads(), strict=True):
        thread.runs = [
            add_up(run._replace(stack=stack) for run in runs)[0]
            for stack, runs in groupby(before.runs, lambda run: strip(run.stack))
        ]
    return stripped
