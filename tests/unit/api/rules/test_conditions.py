from datetime import UTC, datetime

from fleetprof.api.rules.conditions import ConditionTracker
from fleetprof.model.nodes import Process
from fleetprof.model.rules import RuleSpec

MB = 10**6


def watch(**condition):
    return ConditionTracker(RuleSpec(name="r", selector={"match": "x"}, condition=condition).condition)


def process(pid=1, node_id="n", **readings):
    return Process(
        node_id=node_id,
        pid=pid,
        process_key=f"key-{pid}",
        started_at=datetime.fromtimestamp(0, UTC),
        **readings,
    )


def fires_at(watching, field, values, step=10):
    """Fires whenever it may, as a rule without a cooldown does."""
    fired = {}
    for index, value in enumerate(values):
        for reading in watching.observe([process(**{field: value})], index * step):
            if reading.breach:
                watching.fired(reading.process, index * step)
                fired[index * step] = reading.value
    return fired


def test_cpu_must_stay_above_for_the_whole_time():
    def fired(*shares):
        return fires_at(watch(type="cpu", above_cores="80%", **{"for": 20}), "cpu_share", shares)

    assert fired(None, 0.9, 1.0, 1.1) == {30: 1.0}
    assert fired(4, 4, 0.8, 4, 4, None, 4, 4) == {}
    assert fired(*[1] * 6) == {20: 1, 50: 1}


def test_cpu_is_not_assumed_for_a_node_that_did_not_answer():
    watching, busy = watch(type="cpu", above_cores=0.5, **{"for": 20}), process(cpu_share=1)
    watching.observe([busy], 0)
    watching.observe([], 10, missing_nodes={"n"})
    assert not watching.observe([busy], 20)[0].breach


def test_a_new_process_with_the_same_pid_starts_afresh():
    watching = watch(type="rss_growth", by_bytes="10MB")
    watching.observe([process(rss_bytes=MB)], 0)
    successor = process(rss_bytes=99 * MB).model_copy(update={"process_key": "other"})
    assert watching.observe([successor], 10)[0].value == 0


def test_growth_counts_from_the_lowest_size_within_reach():
    def fired(*sizes, **more):
        watching = watch(type="rss_growth", by_bytes="100MB", within=30, **more)
        return fires_at(watching, "rss_bytes", [size * MB for size in sizes])

    assert fired(500, 400, 450, 510, 520, 530) == {30: 110 * MB}
    assert fired(*range(100, 1000, 30)) == {}
    assert fired(100, 300, 300, 300) == {10: 200 * MB}
    assert fired(100, 300, 300, 300, warm_up=10) == {}


def test_growth_is_remembered_over_a_missed_listing_and_in_bounded_space():
    watching = watch(type="rss_growth", by_bytes="5GB", within="1d")
    for second in range(0, 12_000, 3):
        watching.observe([process(rss_bytes=second * 1000)], second)
    watching.observe([], 12_003, missing_nodes={"n"})
    assert len(watching._histories["key-1"].lows) <= 31
    assert "grew by 4.7 GiB in 3.3 h" in watching.observe([process(rss_bytes=5000 * MB)], 12_006)[0].breach


def test_near_a_limit_the_largest_process_of_each_cgroup_is_taken_the_nearest_first():
    def inside(pid, used, rss):
        return process(pid, memory_limit_bytes=1000, memory_used_bytes=used, rss_bytes=rss)

    processes = [inside(1, 950, 100), inside(2, 950, 800), inside(3, 990, 5), inside(4, 900, 900), process(5)]
    readings = watch(type="memory_limit").observe(processes, 0)
    assert [(r.process.pid, r.value, bool(r.breach)) for r in readings] == [
        (3, 0.99, True),
        (2, 0.95, True),
        (4, 0.9, False),
    ]
