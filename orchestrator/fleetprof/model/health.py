"""The health of the service itself. A part is an API, a worker or an agent. Durations are in seconds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Self

from pydantic import BaseModel, Field, StringConstraints

from fleetprof.common.errors import Problem
from fleetprof.model.base import Name
from fleetprof.model.nodes import Secret

WINDOW = 100

_Amount = Annotated[float, Field(ge=0, le=1e10)]
_Count = Annotated[int, Field(ge=0, le=2**53)]
_Window = Annotated[list[_Amount], Field(max_length=WINDOW, fail_fast=True)]
_Word = Annotated[str, StringConstraints(max_length=253)]


class _Gauges(BaseModel):
    """What `Vitals` and `Part` have in common."""

    host: _Word = ""
    pid: _Count | None = None
    version: _Word = ""
    protocol: _Count = 0
    uptime: _Amount | None = None
    loop_count: _Count = 0
    loops_per_second: _Amount | None = None
    expected_sleep: _Amount | None = None
    actual_sleep: _Amount | None = None
    asyncio_tasks: _Count | None = None
    calls_in_flight: _Count = 0
    memory_bytes: _Count | None = None


class Vitals(_Gauges):
    """A part's own measurements. It is stored data, and every release must read any other's `protocol`."""

    # Like `uptime`, an age rather than a time, so that a wrong clock on the part's host doesn't matter.
    since_last_loop: _Amount | None = None
    loop_duration: _Window = []
    phases: Annotated[dict[_Word, _Window], Field(max_length=16)] = {}
    queue_wait: _Window = []
    heartbeat_delay: _Window = []
    event_loop_delay: _Window = []


class AgentVitals(BaseModel):
    """The instance and its secret show that these come from the node's registered agent."""

    instance: Name
    secret: Secret
    vitals: Vitals


class VitalsReceipt(BaseModel):
    # Seconds until the agent should report again. It reports sooner if its event loop stalls.
    pause: _Amount


class Statistics(BaseModel):
    """Statistics of the last 100 readings. `recent` holds them, oldest first."""

    count: int = 0
    mean: float | None = None
    stddev: float | None = None
    min: float | None = None
    max: float | None = None
    p95: float | None = None
    recent: list[float] = []

    @classmethod
    def of(cls, readings: Sequence[float]) -> Self:
        if not readings:
            return cls()
        ordered, count = sorted(readings), len(readings)
        # Rounding could put the mean of equal readings outside them.
        mean = min(max(math.fsum(ordered) / count, ordered[0]), ordered[-1])
        return cls(
            count=count,
            mean=mean,
            stddev=math.sqrt(math.fsum((reading - mean) ** 2 for reading in ordered) / count),
            min=ordered[0],
            max=ordered[-1],
            p95=ordered[math.ceil(count * 95 / 100) - 1],
            recent=list(readings),
        )


class Part(_Gauges):
    """An API, a worker or an agent, as of its last report. `status` is online, silent or stopped."""

    type: str
    id: str
    status: str
    # What stopped a worker: the name of a signal, or `an error`.
    stopped_by: str = ""
    last_seen_at: datetime
    started_at: datetime | None = None
    last_loop_at: datetime | None = None
    loop_duration: Statistics = Statistics()
    phases: dict[str, Statistics] = {}
    queue_wait: Statistics = Statistics()
    heartbeat_delay: Statistics = Statistics()
    event_loop_delay: Statistics = Statistics()


class QueueHealth(BaseModel):
    """`depth` counts the captures that wait for a worker, and `in_flight` those that workers hold."""

    depth: int
    singles: int
    batch_members: int
    in_flight: int
    oldest_wait: float
    limit: int
    # Recent depths, as the API that answers has seen them, oldest first.
    recent: list[int] = []


class StoreHealth(BaseModel):
    """The memory figures are Redis's own, and are missing if it refuses INFO."""

    profiles: int
    result_bytes: int
    budget_bytes: int
    memory_bytes: int | None = None
    max_memory_bytes: int | None = None


@dataclass(kw_only=True)
class HealthProblem(Problem):
    """`severity` is error where captures fail or can't run, and otherwise warning."""

    severity: str


class Health(BaseModel):
    """`status` is ok, or the severity of the worst problem."""

    status: str
    checked_at: datetime
    problems: list[HealthProblem] = []
    # Both are None while Redis is unreachable.
    queue: QueueHealth | None = None
    store: StoreHealth | None = None
    agent_counts: dict[str, int] = {}
    apis: list[Part] = []
    workers: list[Part] = []
    agents: list[Part] = []
