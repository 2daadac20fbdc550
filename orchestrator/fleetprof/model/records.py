"""Records: what the service knows about a capture."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from fleetprof.common.errors import Notice, Problem
from fleetprof.model.base import FINAL_STATUSES
from fleetprof.model.options import Switches
from fleetprof.model.triggers import TriggerInfo

Item = TypeVar("Item")


class ProcessInfo(BaseModel):
    """The target as it was when captured, or else when last listed. Its labels include the node's."""

    command: str = ""
    python: str = ""
    labels: dict[str, str] = {}


class Makeup(BaseModel):
    """The most common commands, roles and nodes of a batch's members: up to four of each."""

    commands: list[str] = []
    roles: list[str] = []
    nodes: list[str] = []


class Progress(BaseModel):
    """What a running census is doing. `share` is a rough estimate of the work done, from 0 to 1."""

    detail: str
    share: float


class _RecordHead(BaseModel):
    status: str
    has_result: bool
    kind: str
    duration: float
    rate: int | None = None
    sampling: str = "auto"
    repeat: int = 1
    interval: float = 1.0
    # With `last` or `since`, `duration` is the length of the time asked for.
    last: float | None = None
    since: datetime | None = None
    until: datetime | None = None
    before: float | None = None


# pydantic lists the last base's fields first.
class Record(Switches, _RecordHead):
    """What profiles and batches have in common. Statuses and kinds are text, so that new ones still parse."""

    tags: dict[str, str] = {}
    trigger: TriggerInfo | None = None
    submitted_by: str
    web_url: str = ""
    pinned: bool = False
    # The result was evicted. For a batch, the result of at least one member was.
    evicted: bool = False
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    expires_at: datetime | None = None
    warnings: list[Notice] = []
    error: Problem | None = None

    @property
    def is_final(self) -> bool:
        return self.status in FINAL_STATUSES


class ProfileRecord(Record):
    profiling_id: str
    node_id: str
    pid: int | None
    batch_id: str | None = None
    # The pin of its batch keeps it too.
    batch_pinned: bool = False
    process: ProcessInfo | None = None
    # The total time that the target was paused. It is measured, except in a profile by py-spy.
    paused_seconds: float | None = None
    # Only for a running census that is fetched by its id, and only if its agent answers promptly.
    progress: Progress | None = None

    @property
    def id(self) -> str:
        return self.profiling_id


class BatchRecord(Record):
    batch_id: str
    selector: dict[str, Any] | None = None
    # Members by status. All are 0 until the selector has been resolved.
    counts: dict[str, int]
    total: int
    # The members whose process exited during the capture. Each has a result up to then.
    exited: int = 0
    # Every member has a result, and every node that could hold a member answered.
    complete: bool
    missing_nodes: list[str] = []
    makeup: Makeup = Makeup()

    @property
    def id(self) -> str:
        return self.batch_id


class Page(BaseModel, Generic[Item]):
    """Iterating over it gives its items."""

    items: list[Item]
    next_cursor: str | None = None
    warnings: list[Notice] = []

    def __iter__(self) -> Iterator[Item]:  # type: ignore[override]
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Item:
        return self.items[index]
