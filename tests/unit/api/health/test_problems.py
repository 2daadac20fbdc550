from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fleetprof.api.health import metrics, problems
from fleetprof.model.health import Health, Part, QueueHealth, Statistics, StoreHealth


def queue(*recent, oldest_wait=20, limit=1000):
    depth = recent[-1]
    return QueueHealth(
        depth=depth,
        singles=depth,
        batch_members=0,
        in_flight=0,
        oldest_wait=oldest_wait,
        limit=limit,
        recent=recent,
    )


def part(type="worker", id="a", status="online", seen=0, started=1000, **more):
    def ago(seconds):
        return datetime.now(UTC) - timedelta(seconds=seconds)

    return Part(type=type, id=id, status=status, last_seen_at=ago(seen), started_at=ago(started), **more)


def codes(problems):
    return [f"{problem.severity} {problem.code}" for problem in problems]


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (queue(0, 0, oldest_wait=0), []),
        (queue(0, 500, oldest_wait=1), []),
        (queue(0, 10, 20), ["warning queue_growing"]),
        (queue(0, 500, 300), []),
        (queue(100, 98, 96), []),
        (queue(5, 5, 5), ["warning queue_stuck"]),
        (queue(0, 900, oldest_wait=1), ["warning queue_full"]),
        (queue(0, 1000, oldest_wait=1), ["error queue_full"]),
    ],
)
def test_a_backlog_is_told_from_a_burst_and_from_one_that_drains(state, expected):
    assert codes(problems.of_queue(state)) == expected


@pytest.mark.parametrize(
    ("results", "memory", "most", "policy", "expected"),
    [
        (89, 10**9, None, "allkeys-lru", []),
        (90, None, None, "", ["warning store_nearly_full"]),
        (0, 90, 100, "noeviction", ["warning store_nearly_full"]),
        (0, 101, 100, "noeviction", ["error store_nearly_full"]),
        (0, 10, 100, "allkeys-lru", ["warning store_evicts"]),
    ],
)
def test_the_store(results, memory, most, policy, expected):
    store = StoreHealth(
        profiles=1, result_bytes=results, budget_bytes=100, memory_bytes=memory, max_memory_bytes=most
    )
    assert codes(problems.of_store(store, policy)) == expected


def test_a_silent_worker_is_a_problem_until_another_has_started():
    lost = [part(status="silent", seen=seen) for seen in (30, 60)]
    assert codes(problems.of_workers(lost, queue(0))) == ["error no_worker"]
    assert codes(problems.of_workers([lost[0], part()], queue(0))) == ["warning worker_silent"]
    assert codes(problems.of_workers([*lost, part(started=20)], queue(0))) == []
    assert codes(problems.of_workers([*lost, part(), part(started=20)], queue(0))) == []


def test_an_old_stall_stays_a_reading_but_is_no_longer_a_problem():
    def agent(*delays):
        return part("agent", event_loop_delay=Statistics.of(delays))

    assert codes(problems.of_event_loops([agent(0, 2, 0)])) == ["warning event_loop_stalled"]
    assert codes(problems.of_event_loops([agent(2, *[0] * 20), agent(0.9)])) == []


def test_the_set_of_series_does_not_grow_with_the_fleet():
    def series(count):
        some = Statistics.of([0.1, 0.3])
        agents = [
            part("agent", f"node-{n}", loop_duration=some, phases={f"new-{n}": some, "heartbeat": some})
            for n in range(count)
        ]
        text = metrics.render(Health(status="ok", checked_at=datetime.now(UTC), agents=agents)).decode()
        families = text_string_to_metric_families(text)
        return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}

    few, many = series(1), series(50)
    assert few.keys() == many.keys()
    assert many["fleetprof_loop_duration_seconds", "agent", "mean"] == pytest.approx(0.2)
    assert many["fleetprof_readings", "agent", "phase_heartbeat"] == 100


def test_each_worker_that_ended_is_named_with_its_own_time():
    killed = part(id="killed", status="silent", seen=200)
    stopped = part(id="stopped", status="stopped", seen=30, started=100, stopped_by="SIGTERM")
    (problem,) = problems.of_workers([killed, stopped], queue(0))
    assert problem.detail.endswith(
        "The worker stopped was stopped by SIGTERM 30 s ago. The worker killed went silent 200 s ago."
    )
    assert codes(problems.of_workers([stopped, part()], queue(0))) == []
