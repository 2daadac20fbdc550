"""Health in Prometheus's text format.

No label holds an id, a host, a node or a rule's name, so the set of series is fixed.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fleetprof.model.codes import HealthCode
from fleetprof.model.health import Health, Part, Statistics

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Fixed here, because a part of another version could report any number of phase names.
_PHASES = {
    "api": ("check", "upkeep", "batches", "readings", "rules"),
    "worker": ("renew", "requeue", "agents", "report", "store", "claim"),
    "agent": ("heartbeat", "report", "sweep"),
}
_STATS = ("mean", "stddev", "min", "max", "p95")
_SERIES = {
    "loop_duration": "How long an iteration of the control loop takes",
    "queue_wait": "How long captures wait",
    "heartbeat_delay": "How late heartbeats are",
    "event_loop_delay": "How late the event loop runs",
}
# Each row: a part's field, the metric's name, how to aggregate the parts of one type, and the help text.
_AGGREGATED: tuple[tuple[str, str, Callable[[list[Any]], Any], str], ...] = (
    ("started_at", "start_time_seconds", max, "When the newest part started."),
    ("uptime", "uptime_seconds", min, "The shortest uptime."),
    ("loop_count", "loops", sum, "Total iterations of the control loops."),
    ("loops_per_second", "loops_per_second", min, "The rate of the slowest control loop."),
    ("last_loop_at", "last_loop_time_seconds", min, "When the least recent control loop last ran."),
    ("expected_sleep", "expected_sleep_seconds", max, "The longest of the parts' last requested sleeps."),
    ("actual_sleep", "actual_sleep_seconds", max, "The longest of the parts' last actual sleeps."),
    ("asyncio_tasks", "asyncio_tasks", sum, "Total asyncio tasks."),
    ("calls_in_flight", "calls_in_flight", sum, "Total requests or captures in progress."),
    ("memory_bytes", "memory_bytes", max, "The largest resident size."),
)

_Rows = Iterable[tuple[Sequence[str], float | datetime | None]]


def render(health: Health) -> bytes:
    return generate_latest(_Metrics(health))


class _Metrics(Collector):
    def __init__(self, health: Health) -> None:
        self._health = health

    def collect(self) -> Iterator[Metric]:
        health = self._health
        codes = Counter(problem.code for problem in health.problems)
        by_code = [((code,), codes[code]) for code in HealthCode]
        yield _gauge("healthy", "1 unless a problem is an error.", (), [((), health.status != "error")])
        yield _gauge("problems", "Problems that health reports.", ("code",), by_code)
        yield from _of_queue_and_store(health)
        by_type = {"api": health.apis, "worker": health.workers, "agent": health.agents}
        rows = [
            ((type, status), sum(part.status == status for part in parts))
            for type, parts in by_type.items()
            for status in ("online", "silent", "stopped")
        ]
        # While Redis is down the counts are unknown, so they are left out instead of reported as zero.
        yield _gauge("parts", "APIs, workers and agents.", ("part", "status"), rows if health.queue else [])
        yield from _of_parts({type: [p for p in ps if p.status == "online"] for type, ps in by_type.items()})


def _of_queue_and_store(health: Health) -> Iterator[Metric]:
    if not (health.queue and health.store):
        return
    queue, store = health.queue, health.store
    depths = [(("single",), queue.singles), (("batch",), queue.batch_members)]
    yield _gauge("queue_depth", "Captures that wait for a worker.", ("queue",), depths)
    for name, help, value in (
        ("queue_limit", "The most captures that may wait.", queue.limit),
        ("queue_oldest_wait_seconds", "How long the first in the queue has waited.", queue.oldest_wait),
        ("captures_in_flight", "Captures that workers hold.", queue.in_flight),
        ("store_profiles", "Records of profiles.", store.profiles),
        ("store_result_bytes", "The size of all results.", store.result_bytes),
        ("store_budget_bytes", "Past this, the oldest results are evicted.", store.budget_bytes),
        ("store_memory_bytes", "Redis's used_memory.", store.memory_bytes),
        ("store_max_memory_bytes", "Redis's maxmemory, if it has one.", store.max_memory_bytes),
    ):
        yield _gauge(name, help, (), [((), value)])


def _of_parts(online: Mapping[str, list[Part]]) -> Iterator[Metric]:
    for field, name, aggregate, help in _AGGREGATED:
        known = {
            type: [value for part in parts if (value := getattr(part, field)) is not None]
            for type, parts in online.items()
        }
        yield _gauge(
            name, help, ("part",), [((type,), aggregate(some)) for type, some in known.items() if some]
        )
    counts = []
    for name, help in _SERIES.items():
        pooled: dict[tuple[str, ...], Statistics] = {
            (type,): _pool(getattr(part, name) for part in parts) for type, parts in online.items()
        }
        counts += [((*labels, name), statistics.count) for labels, statistics in pooled.items()]
        yield _gauge(f"{name}_seconds", f"{help}, over recent readings.", ("part", "stat"), _stats(pooled))
    pooled = {
        (type, phase): _pool(part.phases.get(phase, Statistics()) for part in parts)
        for type, parts in online.items()
        for phase in _PHASES[type]
    }
    counts += [((type, f"phase_{phase}"), statistics.count) for (type, phase), statistics in pooled.items()]
    help = "How long a phase of the control loop takes, over recent readings."
    yield _gauge("loop_phase_seconds", help, ("part", "phase", "stat"), _stats(pooled))
    yield _gauge("readings", "How many readings the statistics are based on.", ("part", "series"), counts)


def _pool(each: Iterable[Statistics]) -> Statistics:
    return Statistics.of([reading for statistics in each for reading in statistics.recent])


def _stats(pooled: Mapping[tuple[str, ...], Statistics]) -> _Rows:
    return [((*labels, stat), getattr(some, stat)) for labels, some in pooled.items() for stat in _STATS]


def _gauge(name: str, help: str, labels: Sequence[str], rows: _Rows) -> Metric:
    family = GaugeMetricFamily(f"fleetprof_{name}", help, labels=labels)
    for values, value in rows:
        if value is not None:
            family.add_metric(values, value.timestamp() if isinstance(value, datetime) else value)
    return family
