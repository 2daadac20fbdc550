"""Why a capture was taken when no person asked for it: a late event loop, a rule, or a process's death."""

from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from fleetprof.common.source_paths import is_application, short_path
from fleetprof.model.base import Name, Numeric, Request
from fleetprof.model.summary import Frame


class TriggerFrame(Request):
    function: Annotated[str, StringConstraints(max_length=512)]
    file: Annotated[str, StringConstraints(max_length=1024)]
    line: Annotated[int, Field(ge=0, le=2**31 - 1), Numeric]


class Trigger(Request):
    """Why a capture was asked for, where no person asked."""

    type: Name = Field(description="`lag`, `exit`, or the type of a rule's condition.")
    reading: Annotated[float, Numeric] | None = Field(None, description="What was measured.")
    frames: Annotated[list[TriggerFrame], Field(max_length=256, fail_fast=True)] = Field(
        [], description="The stack at that moment, innermost first."
    )
    rule: Name | None = None
    detail: Annotated[str, StringConstraints(max_length=1000)] = ""


class TriggerInfo(BaseModel):
    """A request's `trigger`, as a record shows it."""

    type: str
    reading: float | None = None
    frames: list[Frame] = []
    rule: str | None = None
    detail: str = ""


def describe_lag(trigger: TriggerInfo) -> str:
    late = "late" if trigger.reading is None else f"{trigger.reading:.2f} s late"
    if trigger.frames:
        where = describe_place(trigger.frames)
        return f"The event loop was held up in {where}, and was already {late}. {trigger.detail}".rstrip()
    return f"The event loop was {late}, and no function can be blamed. {trigger.detail}".rstrip()


def describe_place(frames: list[Frame]) -> str:
    """The innermost frame, and the application's own code that led to it."""
    ours = next((frame for frame in frames if is_application(frame.file)), frames[0])
    return _place(ours) if ours is frames[0] else f"{_place(frames[0])}, called from {_place(ours)}"


def _place(frame: Frame) -> str:
    return f"{frame.function} ({short_path(frame.file)}:{frame.line})"
