"""Recorders: orders to agents to keep the recent past of some processes. `RecorderSpec` is stored data."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints

from fleetprof.common.errors import Problem
from fleetprof.model.amount_fields import Seconds
from fleetprof.model.base import Name, Pid, Request, RuleName, few_items
from fleetprof.model.destinations import Notify
from fleetprof.model.options import MAX_PAST_SECONDS
from fleetprof.model.requests import Selector

MAX_RECORDERS = 100
RECORDING_RATE = 19
LAST_WORDS_SECONDS = 30.0
DEFAULT_KEEP = 900.0
MAX_REPORTED_EXITS = 100

# Each has an allowance and a retention group of its own, so that many of one can't crowd out another.
Trouble = Literal["failure", "oom", "stuck"]
_Detail = Annotated[str, StringConstraints(max_length=500)]


class RecorderSpec(Request):
    name: RuleName
    selector: Selector
    keep: Seconds = Field(DEFAULT_KEEP, ge=5, le=MAX_PAST_SECONDS, description="How far back it remembers.")
    native: bool = Field(False, description="Record native frames too. It never pauses a process for them.")
    notify: Notify


class Death(BaseModel):
    profiling_id: str
    time: datetime
    node_id: str
    pid: int | None
    # How it ended.
    detail: str


class RecorderState(BaseModel):
    """From the last heartbeats of the online nodes that its selector may match."""

    processes: int = 0
    nodes: int = 0
    # The lowest that any of those processes has had in the last seconds, in samples a second.
    rate: float | None = None
    # Deaths whose last words were not stored, because of a crash loop.
    exits_capped: int = 0
    # The newest few that are stored, newest first.
    last_deaths: list[Death] = []
    problem: Problem | None = None


class Recorder(BaseModel):
    name: str
    selector: dict[str, Any]
    keep: float
    native: bool = False
    notify: list[str] = []
    updated_at: datetime
    updated_by: str
    # Hidden from tokens that are limited to labels, since it can name any node.
    state: RecorderState | None = None


class Assignment(BaseModel):
    """A recorder as an agent gets it. A `stall` rule has one of its own, named `rule:NAME`."""

    name: str
    selector: Selector
    keep: float
    native: bool = False
    for_stalls: bool = False


class Assignments(BaseModel):
    """The answer to a heartbeat."""

    # Names the store, whatever the API's address. Recordings go only to the service that ordered them.
    service_id: str = ""
    recorders: list[Assignment] = []
    # Captures are switched off.
    paused: bool = False
    # The process keys of the reported exits that need not be reported again.
    stored_exits: list[str] = []


class ReportedExit(BaseModel):
    """A death is reported once for each of the process's recorders."""

    recorder: Name
    process_key: Name
    pid: Pid
    time: AwareDatetime
    detail: _Detail
    trouble: Trouble = "failure"


class RecorderStatus(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    processes: int = 0
    # The lowest of any of them.
    rate: float | None = None
    # How many get far fewer samples for lack of the node's budget, and of those the one with the fewest.
    slowed: int = 0
    slowest_pid: int = 0
    slowest_rate: float = 0.0
    limited_by: Literal["cpu", "memory"] = "cpu"
    # Selected processes that can't be recorded, and why for one of them.
    unreadable: int = 0
    example: _Detail = ""
    exits_capped: int = 0


class RecordingStatus(BaseModel):
    """Part of the heartbeat of an agent that allows recording."""

    recorders: Annotated[dict[Name, RecorderStatus], few_items(1000)] = {}
    memory_bytes: int = 0
    # Why the recordings can't be written to disk.
    not_saved: _Detail = ""
    exits: Annotated[list[ReportedExit], Field(max_length=MAX_REPORTED_EXITS, fail_fast=True)] = []
