"""What a caller asks for. Unknown fields are refused by name."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from fleetprof.common.masking.fields import mask_labels
from fleetprof.common.masking.text import mask
from fleetprof.model.base import Globs, Labels, Name, Numeric, Pid, Request
from fleetprof.model.options import CaptureOptions
from fleetprof.model.triggers import Trigger


class Retention(Request):
    """Of the captures that one token puts in a group, only the newest `keep` are kept."""

    group: Name
    keep: Annotated[int, Field(ge=1, le=10_000), Numeric]


class Submission(CaptureOptions):
    trigger: Trigger | None = None
    retention: Retention | None = None

    @model_validator(mode="after")
    def _is_past_or_future(self) -> Self:
        if self.looks_back and "duration" in self.model_fields_set:
            raise ValueError("`last` and `since` stand in place of `duration`. To have both, use `before`")
        now = datetime.now(UTC)
        if self.since and self.since >= now:
            raise ValueError("`since` is in the future")
        if min(self.since or now, self.until or now) < now - timedelta(days=2):
            raise ValueError("no recorder remembers a time more than two days ago")
        return self


class Target(Request):
    node_id: Name | None = Field(None, description="Not needed where just one node is registered.")
    ip: Name | None = Field(None, description="May stand for node_id.")
    pid: Pid | None = None
    process_key: Name | None = Field(None, description="Names one process, even if its pid is reused.")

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
        """Masked, since it goes into logs and messages."""
        parts = [f"{mask(self.match)!r} in the command line"] if self.match else []
        parts += [f"label {key}={value}" for key, value in mask_labels(self.labels, {}).items()]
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
