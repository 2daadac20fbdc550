"""A record as Redis holds it. This is stored data: fields may be added, but not renamed or removed."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Annotated, Any, Self, cast, get_args

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from fleetprof.common.errors import FleetprofError, Notice, Problem
from fleetprof.common.masking.fields import mask_model, mask_selector
from fleetprof.model.base import FINAL_STATUSES, Status
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import Kind
from fleetprof.model.records import BatchRecord, Makeup, ProcessInfo, ProfileRecord
from fleetprof.model.triggers import TriggerInfo
from fleetprof.store.connection import check_format

_EPOCH = datetime.fromtimestamp(0, UTC)


class Spec(BaseModel):
    """What was asked for, by whom, and under which limits. It never changes."""

    # The fields of `CaptureOptions`.
    options: dict[str, Any]
    submitted_by: str
    # Of the API that accepted it.
    protocol: int = 0
    pid: int | None = None
    process_key: str | None = None
    # The target as it was last listed, for a capture that ends without the agent's description.
    process: ProcessInfo | None = None
    node_labels: dict[str, str] = {}
    max_result_bytes: int = 0
    max_unpacked_bytes: int = 0
    trigger: TriggerInfo | None = None
    # The node labels that the token was limited to.
    scope: dict[str, str] = {}
    # Batches only.
    selector: dict[str, Any] | None = None

    @property
    def kind(self) -> Kind:
        return cast(Kind, self.options["kind"])

    @property
    def looks_back(self) -> bool:
        """It then reads only a recording, which the node's next agent has too."""
        return bool(self.options.get("last") or self.options.get("since"))


class Resolution(BaseModel):
    """The outcome of resolving a batch's members. Written once."""

    warnings: list[Notice] = []
    # Why each node that might have members didn't answer.
    missing_nodes: dict[str, str] = {}
    # The labels that all the members' nodes have.
    node_labels: dict[str, str] = {}
    # Whether a warning or a member's error may name a node that those labels don't cover.
    names_other_nodes: bool = False
    makeup: Makeup = Makeup()


class Outcome(BaseModel):
    """How a capture or a batch ended. Written once, with the final status."""

    pid: int | None = None
    process: ProcessInfo | None = None
    paused_seconds: float | None = None
    warnings: list[Notice] = []
    error: Problem | None = None


def to_time(microseconds: str | bytes) -> datetime:
    return _EPOCH + timedelta(microseconds=int(microseconds))


def to_microseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


Time = Annotated[datetime, BeforeValidator(to_time)]


def as_dict(reply: list[bytes] | dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Lua returns a hash as a flat list, and redis-py returns it as a dict."""
    return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))


def decode_hash(reply: list[bytes] | dict[bytes, bytes]) -> dict[str, Any]:
    return {name.decode(): value for name, value in as_dict(reply).items()}


class StoredRecord(BaseModel):
    """The hash of a profile or a batch. Its JSON fields are parsed on first use.

    Only Lua reads the other fields: `queue`, `worker` (the lease holder), `retention`, `terms` (its indexes
    besides status and pinned), `group`, `keep`, `group_key`, `notifies`, `held` (until when a message keeps
    it), `rotated` (nothing else keeps it), and a batch's `sealed` (it has all its members).
    """

    id: str
    format: int
    # `profile` or `batch`.
    type: str
    status: str
    spec_json: bytes = Field(alias="spec")
    outcome_json: bytes = Field(b"{}", alias="outcome")
    created: Time
    started: Time | None = None
    finished: Time | None = None
    expires: Time | None = None
    start_timeout: float
    cancel: bool = False
    pinned: bool = False
    # Set once a result was evicted. In a batch, it counts the members that eviction has visited.
    evicted: int | None = None

    # Profiles only. `instance` is the one agent instance that may capture it.
    node: str = ""
    batch: str | None = None
    instance: str | None = None
    result_bytes: int | None = None

    # Batches only. The counts are of members.
    resolution_json: bytes | None = Field(None, alias="resolution")
    first_failure_json: bytes = Field(b"{}", alias="first_failure")
    members: int = 0
    n_queued: int = 0
    n_running: int = 0
    n_finished: int = 0
    n_failed: int = 0
    n_cancelled: int = 0
    n_results: int = 0
    n_exited: int = 0

    @classmethod
    def parse(cls, reply: list[Any]) -> Self:
        fields = decode_hash(reply[1])
        try:
            return cls(id=reply[0], **fields)
        except ValidationError:
            # A newer format may have other fields.
            check_format("record", fields.get("format"))
            raise

    @property
    def is_final(self) -> bool:
        return self.status in FINAL_STATUSES

    @property
    def has_result(self) -> bool:
        return self.result_bytes is not None or (self.is_final and self.n_results > 0)

    @property
    def is_complete(self) -> bool:
        if self.type != "batch":
            return self.has_result
        return self.is_final and 0 < self.members == self.n_results and not self.resolution.missing_nodes

    @property
    def process(self) -> ProcessInfo | None:
        process = self.outcome.process or self.spec.process
        # Earlier releases masked less.
        return process and mask_model(process, self.spec.node_labels)

    @property
    def position(self) -> str:
        """Its entry in the indexes, which is also the cursor of a list."""
        return f"{to_microseconds(self.created)}:{self.id}"

    @property
    def place(self) -> str:
        """The cursor of a list that is ordered by target."""
        return place_of(self.node, self.spec.pid or 0, self.id)

    @cached_property
    def spec(self) -> Spec:
        check_format("record", self.format)
        spec = Spec.model_validate_json(self.spec_json)
        # It quotes a target or an alert, and may come from a client or a release that didn't mask it.
        spec.trigger = spec.trigger and mask_model(spec.trigger)
        return spec

    @cached_property
    def outcome(self) -> Outcome:
        return Outcome.model_validate_json(self.outcome_json)

    @cached_property
    def resolution(self) -> Resolution:
        return Resolution.model_validate_json(self.resolution_json or b"{}")

    @property
    def error(self) -> Problem | None:
        """A batch that failed because no member had a result reports its first member's failure."""
        if self.type != "batch" or self.status != "failed" or self.outcome.error:
            return self.outcome.error
        first = Outcome.model_validate_json(self.first_failure_json).error
        if first is None:
            detail = "Every member was cancelled or deleted before it had a result."
            return FleetprofError(ErrorCode.NO_RESULT, detail).problem
        detail = f"No member of {self.members:,} gave a result. The first to fail: {first.detail}"
        return replace(first, detail=detail)

    def _shared_fields(self) -> dict[str, Any]:
        return {
            **self.spec.options,
            **{f"{name}_at": getattr(self, name) for name in ("created", "started", "finished", "expires")},
            "status": self.status,
            "has_result": self.has_result,
            "trigger": self.spec.trigger,
            "submitted_by": self.spec.submitted_by,
            "pinned": self.pinned,
            "evicted": self.evicted is not None,
            "error": self.error,
        }

    def shown(self) -> ProfileRecord | BatchRecord:
        """Without the address of its page."""
        return self.as_batch("") if self.type == "batch" else self.as_profile("")

    def as_profile(self, site: str) -> ProfileRecord:
        """`site` is the base URL of the web pages."""
        return ProfileRecord(
            **self._shared_fields(),
            web_url=f"{site}/profiles/{self.id}",
            warnings=self.outcome.warnings,
            profiling_id=self.id,
            node_id=self.node,
            pid=self.outcome.pid or self.spec.pid,
            batch_id=self.batch,
            process=self.process,
            paused_seconds=self.outcome.paused_seconds,
        )

    def as_batch(self, site: str) -> BatchRecord:
        return BatchRecord(
            **self._shared_fields(),
            web_url=f"{site}/batches/{self.id}",
            warnings=self.resolution.warnings,
            batch_id=self.id,
            selector=self.spec.selector and mask_selector(self.spec.selector),
            counts={status: getattr(self, f"n_{status}") for status in get_args(Status)},
            total=self.members,
            exited=self.n_exited,
            complete=self.is_complete,
            missing_nodes=list(self.resolution.missing_nodes),
            makeup=self.resolution.makeup,
        )


def place_of(node_id: str, pid: int, id: str) -> str:
    """Text that sorts by node and then by pid, with web-2 before web-10."""
    return re.sub(r"[0-9]+", lambda number: f"{len(number[0]):03d}{number[0]}", f"{node_id}!{pid}") + f"!{id}"


def parse_if_found(reply: list[Any] | None) -> StoredRecord | None:
    return StoredRecord.parse(reply) if reply and reply[1] else None


def label_terms(labels: dict[str, str]) -> list[str]:
    return [f"label={key}={value}" for key, value in labels.items()]
