"""Whether ten times the work takes ten times as long, and no more."""

import statistics
from collections.abc import Iterator
from typing import Any

from benchmarks.speed.rig import Row, at_most, simulated_targets, support, timed, wait_for


def batch() -> Iterator[Row]:
    """From the submit until the merged summary has been read."""
    with support.Service() as service:
        service.start(agent=False).start_simulated_agents(100)

        def per_member(count: int) -> float:
            def run() -> None:
                record = service.capture("batches", duration=0.1, targets=simulated_targets(count, 100))
                if len(service.summary(record["batch_id"], "batches")["processes"]) != count:
                    raise RuntimeError(f"members are missing: {record['counts']}")

            return timed(run) / count

        per_member(100)
        small = [per_member(1000) for _ in range(3)]
        large = per_member(10_000)
    yield at_most("A batch of 10,000, for each member", large, statistics.median(small), "of 1,000", 1.5)


def _fill(service: Any, records: int) -> None:
    for number in range(records // 10_000):
        kind = ("cpu", "wall")[number % 2]
        id = service.submit(
            "batches", kind=kind, targets=simulated_targets(10_000, 100), tags={"run": "fill"}
        )
        wait_for(
            lambda id=id: service.http.get(f"/batches/{id}?wait=0.5").json()["total"] == 10_000,
            "members",
            120,
        )


def _per_page(service: Any) -> float:
    """Over the first page, pages far down, and pages with one filter and with several."""
    cursor = None
    for _ in range(9):
        cursor = service.http.get(
            "/profiles", params={"limit": 1000, "fields": "pid", **({"cursor": cursor} if cursor else {})}
        ).json()["next_cursor"]
    queries = [
        {},
        {"cursor": cursor},
        {"node_id": "sim-7"},
        {"node_id": "sim-7", "status": "queued", "tag": "run=fill"},
    ]

    def read_all() -> None:
        for query in queries:
            if len(service.http.get("/profiles", params=query).json()["items"]) != 50:
                raise RuntimeError(f"a short page for {query}")

    return statistics.median(timed(read_all) for _ in range(41)) / len(queries)


def history() -> Iterator[Row]:
    with support.Service() as service:
        service.start(worker=False, agent=False).start_simulated_agents(100)
        _fill(service, 10_000)
        small = _per_page(service)
        _fill(service, 90_000)
        large = _per_page(service)
    yield at_most("A page of a history of 100,000", large, small, "of 10,000", 1.5)
