"""What a caller asks for. Unknown fields are refused by name."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from fleetprof.common.globs import has_wildcard
from fleetprof.model.base import Kind

DEFAULT_DURATION = 10.0
MIN_DURATION = 0.1
_MOST_FIELDS = 100
_MOST_WILDCARDS = 32


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _few_wildcards(globs: list[str]) -> list[str]:
    if sum(map(has_wildcard, globs)) > _MOST_WILDCARDS:
        raise ValueError(f"at most {_MOST_WILDCARDS} may have wildcards")
    return globs


Numeric = BeforeValidator(_not_boolean)
Pid = Annotated[int, Field(ge=1, le=2**31 - 1), Numeric]
NodeId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:-]*$", max_length=253)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=253)]
Globs = Annotated[list[Name], Field(max_length=1000, fail_fast=True), AfterValidator(_few_wildcards)]
LabelKey = Annotated[str, StringConstraints(pattern=r"^[^=\x00-\x1f]+$", max_length=128)]
Labels = Annotated[
    dict[LabelKey, Annotated[str, StringConstraints(max_length=256)]], Field(max_length=32, fail_fast=True)
]
Sampling = Literal["auto", "pausing", "nonpausing"]

_SAMPLED = ("cpu", "wall", "gil")
_KINDS_OF_OPTION = {
    "rate": _SAMPLED,
    "subprocesses": (*_SAMPLED, "stacks"),
    "locals": ("stacks",),
    "leaks": ("memory",),
    "trace_python_allocators": ("memory",),
}


class Request(BaseModel):
    """Each mistake costs time to describe, so collections stop at their first, and fields are counted."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _has_few_fields(cls, given: object) -> object:
        if isinstance(given, dict) and len(given) > _MOST_FIELDS:
            raise ValueError(f"there are {len(given):,} fields, far more than are known")
        return given


class CaptureOptions(Request):
    kind: Kind = "cpu"
    duration: Annotated[float, Field(ge=MIN_DURATION), Numeric] = DEFAULT_DURATION
    rate: Annotated[int, Field(ge=1), Numeric] | None = Field(None, description="Samples a second.")
    sampling: Sampling = "auto"
    native: bool = False
    subprocesses: bool = False
    locals: bool = False
    leaks: bool = False
    trace_python_allocators: bool = False
    tags: Labels = {}

    @model_validator(mode="after")
    def _options_fit_the_kind(self) -> Self:
        for option, kinds in _KINDS_OF_OPTION.items():
            if getattr(self, option) and self.kind not in kinds:
                raise ValueError(f"`{option}` goes with kind {' or '.join(kinds)}, not {self.kind}")
        if self.kind == "memory" and self.sampling != "auto":
            raise ValueError("`sampling` doesn't go with kind memory, which traces every allocation")
        if self.native and self.sampling == "nonpausing":
            raise ValueError("`native` has to pause the target, so it can't go with sampling nonpausing")
        return self


class TriggerFrame(Request):
    function: Annotated[str, StringConstraints(max_length=512)]
    file: Annotated[str, StringConstraints(max_length=1024)]
    line: Annotated[int, Field(ge=0, le=2**31 - 1), Numeric]


class Trigger(Request):
    """Why a capture was asked for, where no person asked."""

    type: Name = Field(description="`lag`, or the type of a rule's condition.")
    reading: Annotated[float, Numeric] | None = Field(None, description="What was measured.")
    frames: Annotated[list[TriggerFrame], Field(max_length=256, fail_fast=True)] = Field(
        [], description="The stack at that moment, innermost first."
    )
    rule: Name | None = None
    detail: Annotated[str, StringConstraints(max_length=1000)] = ""


class Retention(Request):
    """Of the captures that one token puts in a group, only the newest `keep` stay."""

    group: Name
    keep: Annotated[int, Field(ge=1, le=10_000), Numeric]


class Submission(CaptureOptions):
    trigger: Trigger | None = None
    retention: Retention | None = None


class Target(Request):
    node_id: Name | None = Field(None, description="Not needed where just one node is registered.")
    ip: Name | None = Field(None, description="May stand for node_id.")
    pid: Pid | None = None
    process_key: Name | None = Field(None, description="This very process, whatever becomes of its pid.")

    @model_validator(mode="after")
    def _names_a_process(self) -> Self:
        if self.pid is None and self.process_key is None:
            raise ValueError("`pid` is missing: give the id of the process to profile")
        return self


class ProfileRequest(Target, Submission):
    pass


class Selector(Request):
    """A process is selected when it meets every part that is given."""

    match: Annotated[str, StringConstraints(min_length=1, max_length=1024)] | None = Field(
        None, description="A substring of the command line or title."
    )
    labels: Labels = Field({}, description="The values are globs.")
    nodes: Globs = Field([], description="Globs of node ids.")

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        if not (self.match or self.labels or self.nodes):
            raise ValueError('give `match`, `labels` or `nodes`; for every process, "nodes": ["*"]')
        return self

    def __str__(self) -> str:
        parts = [f"{self.match!r} in the command line"] if self.match else []
        parts += [f"label {key}={value}" for key, value in self.labels.items()]
        return " and ".join([*parts, *([f"node {' or '.join(self.nodes)}"] if self.nodes else [])])


class BatchRequest(Submission):
    selector: Selector | None = None
    targets: Annotated[list[Target], Field(min_length=1, fail_fast=True)] | None = None
    sample: Annotated[int, Field(ge=1), Numeric] | None = Field(
        None, description="At most this many targets, spread across nodes."
    )
    dry_run: bool = Field(False, description="Answer with the targets, and capture nothing.")

    @model_validator(mode="after")
    def _one_way_to_name_targets(self) -> Self:
        if (self.selector is None) == (self.targets is None):
            raise ValueError("give either `selector` or `targets`")
        return self
