"""Nodes, as agents register them and as users see them."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from fleetprof.common.errors import Notice, Problem
from fleetprof.common.text import shorten
from fleetprof.model.base import Labels, Name
from fleetprof.model.probe import Check
from fleetprof.model.recorders import RecordingStatus
from fleetprof.model.records import ProcessInfo
from fleetprof.model.summary import Frame

HEARTBEAT_SECONDS = 3.0
SILENT_AFTER_SECONDS = 12.0
_COMMAND_KEPT = 500

Host = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9:][A-Za-z0-9._:-]*$", max_length=253)]
Secret = Annotated[str, StringConstraints(pattern=r"^[!-~]+$", max_length=512)]
_Names = Annotated[list[Name], Field(max_length=128, fail_fast=True)]


class Registration(BaseModel):
    """An agent's heartbeat. It is stored data, and every release must read any other's `protocol`."""

    model_config = ConfigDict(allow_inf_nan=False)

    protocol: Annotated[int, Field(ge=0, le=2**31)] = 0
    instance: Name
    secret: Secret
    # Defaults to the address that the heartbeat came from.
    host: Host | None = None
    # The node's own, where the agent has another, as in a pod.
    host_address: Host | None = None
    # Where the heartbeat came from, and the name of its token. The API sets both.
    source_ip: Annotated[str, StringConstraints(max_length=64)] = ""
    token_name: Annotated[str, StringConstraints(max_length=64)] = ""
    port: Annotated[int, Field(ge=1, le=65535)]
    tls: bool = False
    labels: Labels = {}
    versions: Labels = {}
    # The kinds and the options that it allows. An earlier release stored null for no options.
    kinds: _Names = []
    options: Annotated[_Names, BeforeValidator(lambda names: names or [])] = []
    # The kernel's boot id and the agent's PID namespace, which match a process_key to its node.
    boot_id: Annotated[str, StringConstraints(max_length=64)] = ""
    pid_namespace: int = 0
    stopping: bool = False
    # None unless the agent allows recording.
    recording: RecordingStatus | None = None


class Node(BaseModel):
    """`status` is online, silent (no recent heartbeat) or stopped."""

    node_id: str
    status: str
    host: str
    ip: str
    host_address: str | None = None
    port: int
    tls: bool = False
    instance: str
    labels: dict[str, str] = {}
    versions: dict[str, str] = {}
    protocol: int = 0
    kinds: list[str] = []
    options: list[str] = []
    # For each kind or option that it would refuse: why, and what to do about it.
    refusals: dict[str, str] = {}
    allows_recording: bool = False
    last_seen_at: datetime


class Stall(BaseModel):
    """The thread that has sat longest in the same application frames, which are innermost first."""

    seconds: float
    thread: str
    frames: list[Frame]
    request: str = ""


class Process(BaseModel):
    """A Python process. Its labels include its node's, and `cpu_share` is in cores."""

    node_id: str
    pid: int
    parent_pid: int = 0
    process_key: str
    user: str = ""
    command: str = ""
    # Set where `command` is a readable name in place of this command line.
    command_line: str = ""
    python: str = ""
    labels: dict[str, str] = {}
    started_at: datetime
    cpu_seconds: float = 0.0
    cpu_share: float | None = None
    rss_bytes: int = 0
    memory_limit_bytes: int | None = None
    memory_used_bytes: int | None = None
    # How far back its recording reaches. None if it is not recorded.
    recorded_seconds: float | None = None
    # Only while a `stall` rule selects it.
    stall: Stall | None = None


class PlannedTarget(BaseModel):
    """A member of a batch before its capture. One with an `error` fails without being sent."""

    node_id: str
    pid: int | None = None
    process_key: str | None = None
    command: str = ""
    labels: dict[str, str] = {}
    error: Problem | None = None

    def description(self) -> ProcessInfo | None:
        if not self.command:
            return None
        return ProcessInfo(command=shorten(self.command, _COMMAND_KEPT), labels=self.labels)


class Diagnosis(BaseModel):
    node_id: str
    pid: int | None = None
    ok: bool
    checks: list[Check]
    warnings: list[Notice] = []
