"""What a caller asks for. Unknown fields are refused by name."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from fleetprof.model.base import Kind

DEFAULT_DURATION = 10.0
MIN_DURATION = 0.1


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


Numeric = BeforeValidator(_not_boolean)
Pid = Annotated[int, Field(ge=1, le=2**31 - 1), Numeric]
NodeId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:-]*$", max_length=253)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=253)]
LabelKey = Annotated[str, StringConstraints(pattern=r"^[^=\x00-\x1f]+$", max_length=128)]
Labels = Annotated[dict[LabelKey, Annotated[str, StringConstraints(max_length=256)]], Field(max_length=32)]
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
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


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


class ProfileRequest(CaptureOptions):
    node_id: Name | None = Field(None, description="Not needed where just one node is registered.")
    ip: Name | None = Field(None, description="May stand for node_id.")
    pid: Pid | None = None
    process_key: Name | None = Field(None, description="This very process, whatever becomes of its pid.")

    @model_validator(mode="after")
    def _names_a_process(self) -> Self:
        if self.pid is None and self.process_key is None:
            raise ValueError("`pid` is missing: give the id of the process to profile")
        return self
