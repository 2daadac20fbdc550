"""A record as Redis holds it. This is stored data: fields may be added, but not renamed or removed."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Self, get_args

from pydantic import BaseModel

from fleetprof.common.errors import Notice, Problem
from fleetprof.model.base import FINAL_STATUSES, Status
from fleetprof.model.codes import ErrorCode
from fleetprof.model.records import BatchRecord, ProcessInfo, ProfileRecord
from fleetprof.model.triggers import TriggerInfo
from fleetprof.profile.result import newer_format
from fleetprof.store import keys

_EPOCH = datetime.fromtimestamp(0, UTC)


class Spec(BaseModel):
    """What was asked for, by whom, and under which limits. It never changes."""

    # The fields of `CaptureOptions`.
    options: dict[str, Any]
    submitted_by: str
    pid: int | None = None
    process_key: str | None = None
    node_labels: dict[str, str] = {}
    max_result_bytes: int = 0
    max_unpacked_bytes: int = 0
    trigger: TriggerInfo | None = None
    # The node labels that the token was limited to.
    scope: dict[str, str] = {}
    # Batches only.
    selector: dict[str, Any] | None = None


class Resolution(BaseModel):
    """What came of looking for a batch's members. Written once."""

    warnings: list[Notice] = []
    # Why each node that might hold members couldn't be asked.
    missing_nodes: dict[str, str] = {}
    # The labels that all the members' nodes have.
    node_labels: dict[str, str] = {}
    # Whether a warning or a member's error may speak of a node that those labels don't cover.
    names_other_nodes: bool = False


class Outcome(BaseModel):
    """How it ended. Written once, with the final status."""

    pid: int | None = None
    process: ProcessInfo | None = None
    paused_seconds: float | None = None
    warnings: list[Notice] = []
    error: Problem | None = None


def to_time(microseconds: str | bytes) -> datetime:
    return _EPOCH + timedelta(microseconds=int(microseconds))


def to_microseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


@dataclass
class Stored:
    """The fields of the hash:

    format, type (profile or batch), status, spec, outcome
    created, started, finished, expires    times
    node, queue, batch                     where it goes, and what it belongs to
    start_timeout, retention               seconds, as they were when it was made
    terms                                  JSON: the indexes that it is in, besides status and pinned
    worker                                 who holds the lease
    instance                               the one agent instance that may capture it
    result_bytes                           present while it has a result
    cancel, pinned, evicted                present when true; a batch's `evicted` counts the members passed
    group, keep, group_key                 its retention group

    and of a batch:

    resolution, sealed                     present once its members are known, and once they all exist
    members, n_STATUS, n_results           counts
    first_failure                          the outcome of the first member that failed
    """

    id: str
    fields: dict[str, str]

    @classmethod
    def parse(cls, reply: list[Any]) -> Self:
        id, flat = reply
        pairs = flat.items() if isinstance(flat, dict) else zip(flat[::2], flat[1::2], strict=True)
        return cls(id.decode(), {name.decode(): value.decode() for name, value in pairs})

    def check_format(self) -> None:
        if (found := int(self.fields["format"])) > keys.FORMAT_VERSION:
            raise newer_format("record", found, keys.FORMAT_VERSION)

    @property
    def type(self) -> str:
        return self.fields["type"]

    @property
    def status(self) -> str:
        return self.fields["status"]

    @property
    def is_final(self) -> bool:
        return self.status in FINAL_STATUSES

    @cached_property
    def spec(self) -> Spec:
        self.check_format()
        return Spec.model_validate_json(self.fields["spec"])

    @cached_property
    def outcome(self) -> Outcome:
        return Outcome.model_validate_json(self.fields.get("outcome", "{}"))

    @cached_property
    def resolution(self) -> Resolution:
        return Resolution.model_validate_json(self.fields.get("resolution", "{}"))

    @property
    def has_result(self) -> bool:
        return "result_bytes" in self.fields or (self.is_final and self._count("results") > 0)

    def _count(self, what: str) -> int:
        return int(self.fields.get(f"n_{what}", 0))

    def _common(self, web_url: str) -> dict[str, Any]:
        fields = self.fields
        times = ("created", "started", "finished", "expires")
        return {
            **self.spec.options,
            **{f"{name}_at": to_time(fields[name]) for name in times if name in fields},
            "status": self.status,
            "has_result": self.has_result,
            "trigger": self.spec.trigger,
            "submitted_by": self.spec.submitted_by,
            "web_url": web_url,
            "pinned": "pinned" in fields,
            "evicted": "evicted" in fields,
            "warnings": self.outcome.warnings,
            "error": self.outcome.error,
        }

    def as_profile(self, site: str = "") -> ProfileRecord:
        """`site` is the address that the web pages are under."""
        return ProfileRecord(
            **self._common(f"{site}/profiles/{self.id}"),
            profiling_id=self.id,
            node_id=self.fields["node"],
            pid=self.outcome.pid or self.spec.pid,
            batch_id=self.fields.get("batch"),
            process=self.outcome.process,
            paused_seconds=self.outcome.paused_seconds,
        )

    def as_batch(self, site: str = "") -> BatchRecord:
        total, resolution = int(self.fields["members"]), self.resolution
        whole = self.is_final and 0 < total == self._count("results") and not resolution.missing_nodes
        overrides = {"warnings": resolution.warnings, "error": self._batch_error(total)}
        return BatchRecord(
            **{**self._common(f"{site}/batches/{self.id}"), **overrides},
            batch_id=self.id,
            selector=self.spec.selector,
            counts={status: self._count(status) for status in get_args(Status)},
            total=total,
            complete=whole,
            missing_nodes=list(resolution.missing_nodes),
        )

    def _batch_error(self, total: int) -> Problem | None:
        if self.status != "failed" or self.outcome.error:
            return self.outcome.error
        first = Outcome.model_validate_json(self.fields.get("first_failure", "{}")).error
        if first is None:
            detail = "Every member was cancelled or deleted before it had a result."
            return Problem(code=ErrorCode.NO_RESULT, detail=detail, remedy="Submit the batch again.")
        detail = f"No member of {total:,} gave a result. The first to fail: {first.detail}"
        return first.model_copy(update={"detail": detail})


def label_terms(labels: dict[str, str]) -> list[str]:
    return [f"label={key}={value}" for key, value in labels.items()]
