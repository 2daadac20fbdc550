"""What the service knows about a capture."""

from datetime import datetime
from typing import Generic, TypeVar

from pydantic import BaseModel

from fleetprof.errors import Problem
from fleetprof.model.base import FINAL_STATUSES, Notice

Item = TypeVar("Item")


class ProcessInfo(BaseModel):
    """The target as it was when captured. Its labels include the node's."""

    command: str = ""
    python: str = ""
    labels: dict[str, str] = {}


class Record(BaseModel):
    """What profiles and batches have in common. Statuses and kinds are text, so that new ones still parse."""

    status: str
    has_result: bool
    kind: str
    duration: float
    rate: int | None = None
    sampling: str = "auto"
    native: bool = False
    subprocesses: bool = False
    locals: bool = False
    leaks: bool = False
    trace_python_allocators: bool = False
    tags: dict[str, str] = {}
    submitted_by: str
    web_url: str = ""
    pinned: bool = False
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
    process: ProcessInfo | None = None
    # How long the target stood still in all: measured for memory, estimated for sampling.
    paused_seconds: float | None = None
    evicted: bool = False


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = None
    warnings: list[Notice] = []
