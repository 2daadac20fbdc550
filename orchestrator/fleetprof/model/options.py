"""The options of a capture, each declared once.

Requests, records, the CLI's flags, the web form and the agent's checks all come from these declarations.
The worker sends each option in the field of the same name in `GetProfilingStatsRequest`.
"""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Annotated, Literal, Self, TypedDict

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, model_validator

from fleetprof.model.amount_fields import IN_SECONDS, Seconds
from fleetprof.model.base import Labels, Numeric, Request
from fleetprof.model.kinds import (
    DUMP_KINDS,
    KINDS,
    PAUSE_EFFECT,
    SAMPLED_KINDS,
    TRACED_KINDS,
    Kind,
    Permission,
)
from fleetprof.model.probe import ProbeOptions

DEFAULT_DURATION = 10.0
MIN_DURATION = 0.1
MAX_REPEAT = 100
_MIN_INTERVAL = 0.01
# No option asks for this. An agent that has it sends the text with every profile.
SOURCE = Permission("allow_source", "Lines of source text", "they can hold secrets")
RECORDING = Permission("allow_recording", "Recorders", "they sample processes all the time")
WINDOW_OPTIONS = ("last", "since", "until")
MAX_PAST_SECONDS = 6 * 3600
Sampling = Literal["auto", "pausing", "nonpausing"]
_STACK_KINDS = (*SAMPLED_KINDS, *DUMP_KINDS)
RECORDED_KINDS = ("cpu", "wall")
# Sampling options don't apply to a recording.
_LIVE_OPTIONS = ("rate", "sampling", "native", "subprocesses", "tasks", "before")
_PastSeconds = Annotated[Seconds, Field(ge=1, le=MAX_PAST_SECONDS), IN_SECONDS]


@dataclass(frozen=True)
class Option:
    # For the web form.
    label: str
    # For the CLI's --help.
    help: str
    # Other kinds refuse any value but the default.
    kinds: tuple[str, ...] = tuple(KINDS)
    permission: Permission | None = None


class Switches(BaseModel):
    """The options that are on or off. Requests and records both inherit them."""

    native: Annotated[
        bool,
        Option(
            "Native frames",
            "Include C, C++, Rust and Cython frames, and threads without Python.",
            (*_STACK_KINDS, *TRACED_KINDS),
        ),
    ] = False
    subprocesses: Annotated[bool, Option("Child processes", "Include Python children.", _STACK_KINDS)] = False
    locals: Annotated[
        bool,
        Option(
            "Local variables",
            "Include local variables, if the agent allows it.",
            DUMP_KINDS,
            Permission("allow_locals", "Local variables", "they can hold secrets"),
        ),
    ] = False
    leaks: Annotated[
        bool,
        Option(
            "Only what is not freed", "What was allocated and not freed, instead of the peak.", TRACED_KINDS
        ),
    ] = False
    trace_python_allocators: Annotated[
        bool,
        Option(
            "Small objects too (slower)", "Trace small objects too. It slows the target more.", TRACED_KINDS
        ),
    ] = False
    tasks: Annotated[
        bool,
        Option("Tasks instead of threads", "Sample where asyncio tasks and greenlets wait.", ("wall",)),
    ] = False


class _Values(Request):
    kind: Kind = "cpu"
    duration: Annotated[Seconds, Field(ge=MIN_DURATION), IN_SECONDS] = DEFAULT_DURATION
    rate: Annotated[
        Annotated[int, Field(ge=1), Numeric] | None,
        Option("Samples a second", "Default: up to 100, as the CPU budget allows.", SAMPLED_KINDS),
    ] = Field(None, description="Samples a second.")
    sampling: Annotated[
        Sampling,
        Option(
            "Sampling",
            "nonpausing never pauses the process, and pausing does. auto (the default) does only for native "
            f"frames where perf events are refused. {PAUSE_EFFECT}",
            _STACK_KINDS,
        ),
    ] = "auto"
    repeat: Annotated[
        int,
        Field(ge=1, le=MAX_REPEAT),
        Numeric,
        Option("Number of dumps", "Dump N times, and tell what is stuck from what is slow.", DUMP_KINDS),
    ] = 1
    interval: Annotated[
        Seconds,
        Field(ge=0),
        IN_SECONDS,
        # In the request to the agent, zero would mean the default.
        AfterValidator(lambda seconds: max(seconds, _MIN_INTERVAL)),
        Option("Time between dumps", "The time between dumps.", DUMP_KINDS),
    ] = 1.0
    last: Annotated[
        _PastSeconds | None,
        Option("Look back", "Show this much of the recorded past, in place of a duration.", RECORDED_KINDS),
    ] = None
    since: Annotated[
        AwareDatetime | None, Option("Since", "Show the recorded past from this time on.", RECORDED_KINDS)
    ] = None
    until: Annotated[
        AwareDatetime | None, Option("Until", "Where `last` or `since` ends. Default: now.", RECORDED_KINDS)
    ] = None
    before: Annotated[
        _PastSeconds | None,
        Option("Time before", "Put this much of the recorded past in front of the capture.", RECORDED_KINDS),
    ] = None


# pydantic lists the last base's fields first.
class CaptureOptions(Switches, _Values):
    tags: Labels = {}

    @model_validator(mode="after")
    def _options_fit_the_kind(self) -> Self:
        for name, option in OPTIONS.items():
            if self.kind not in option.kinds and self.uses(name):
                raise ValueError(f"`{name}` goes with kind {' or '.join(option.kinds)}, not {self.kind}")
        if self.native and self.tasks:
            raise ValueError("`native` can't go with `tasks`: a suspended task has no native frames")
        return self

    @model_validator(mode="after")
    def _window_is_whole(self) -> Self:
        if self.last and self.since:
            raise ValueError("give either `last` or `since`")
        if self.before and self.tasks:
            raise ValueError("`before` can't go with `tasks`: a recorder samples only threads")
        if self.until and not self.looks_back:
            raise ValueError("`until` needs `since` or `last`")
        if self.since and self.until and self.since >= self.until:
            raise ValueError("`since` must be earlier than `until`")
        for name in _LIVE_OPTIONS:
            if self.looks_back and self.uses(name):
                raise ValueError(
                    f"`{name}` can't go with `last` or `since`: the past has been sampled already"
                )
        return self

    @property
    def looks_back(self) -> bool:
        return bool(self.last or self.since)

    @property
    def must_pause(self) -> bool:
        return self.sampling == "pausing"

    @property
    def may_pause(self) -> bool:
        """Where native frames can't be had otherwise."""
        return self.sampling != "nonpausing"

    def for_probe(self) -> ProbeOptions:
        return ProbeOptions(**{field.name: getattr(self, field.name) for field in fields(ProbeOptions)})

    def uses(self, option: str) -> bool:
        return is_used(option, getattr(self, option))


OPTIONS = {
    name: option
    for name, field in CaptureOptions.model_fields.items()
    for option in field.metadata
    if isinstance(option, Option)
}
_DEFAULTS = {name: CaptureOptions.model_fields[name].default for name in OPTIONS}


def is_used(option: str, value: object) -> bool:
    return value is not None and bool(value != _DEFAULTS[option])


class OptionArguments(TypedDict, total=False):
    """Type hints for the options as the client's keyword arguments. A test checks that none is missing."""

    duration: float | str
    rate: int | None
    sampling: str
    repeat: int
    interval: float | str
    last: float | str | None
    since: datetime | None
    until: datetime | None
    before: float | str | None
    native: bool
    subprocesses: bool
    locals: bool
    leaks: bool
    trace_python_allocators: bool
    tasks: bool
