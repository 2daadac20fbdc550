import time

import pytest

from fleetprof.profile.result import Result
from fleetprof.store import keys
from support.faulty import FaultyService, timestamp
from support.networks import FAR, NEAR, two_hosts
from support.simulated_agents import BALLAST, ballast
from support.waiting import wait_for


@pytest.fixture(scope="module")
def cable():
    with two_hosts() as made:
        yield made


@pytest.fixture(scope="module")
def _shared_fleet(cable, pace):
    """Node `far` is across the cable."""
    with FaultyService(pace) as service:
        service.start("--host", "0.0.0.0", "--insecure", worker=False, agent=False)
        service.far_flags = ("--url", f"http://{NEAR}:{service.port}", "--host", FAR)
        service.start_agent("far", *service.far_flags, "--insecure", prefix=cable.at_far_end, wait=False)
        service.start_simulated_agents(1)
        wait_for(lambda: service.node("far"), "node far", 90)
        yield service


@pytest.fixture(autouse=True)
def _repaired(cable):
    yield
    cable.repair()


@pytest.mark.ci
def test_a_short_cut_loses_nothing(fleet, cable, pace, figure):
    seconds = pace.pick(1.5, 10)
    fleet.start_worker()
    id, pid = fleet.start_capture(1, "far")
    cable.cut()
    repair_at = time.monotonic() + seconds
    during = fleet.submit(kind="stacks", node_id="far", pid=pid)
    wait_for(
        lambda: not fleet.is_sampling(pid) and time.monotonic() > repair_at, "the capture to end, cut off"
    )
    assert not fleet.record(during)["finished_at"]
    assert cable.has_dropped()
    cable.repair()
    repaired_at = time.time()

    record = fleet.assert_captured_once(id, 1)
    assert fleet.final(during)["status"] == "finished"
    late = timestamp(record, "finished") - repaired_at
    figure(f"Node cut off for {seconds} s", "Complete, captured once; stored after the cut by", late, 10)


@pytest.mark.ci
def test_a_cut_in_the_middle_of_a_large_result_loses_nothing(fleet, cable, pace, figure):
    size, seconds = 8 * 10**6, pace.pick(0.3, 5)
    fleet.start_worker()
    flags = (*fleet.far_flags, "--prefix", "large", "--result-bytes", size)
    fleet.start_simulated_agents(1, *flags, prefix=cable.at_far_end)
    cable.cut(after_bytes=size // 2)
    id = fleet.submit(node_id="large-0", pid=1, duration=0.1)
    wait_for(cable.has_dropped, "half of the result")
    assert not fleet.http.get(f"/profiles/{id}", params={"wait": seconds}).json()["has_result"]
    cable.repair()

    assert fleet.final(id)["status"] == "finished"
    assert Result(fleet.redis.get(keys.RESULT + id)).attachment(BALLAST) == ballast(id, size)
    assert fleet.simulated_starts()[id] == 1
    figure(f"Node cut off for {seconds} s, half way through a result", "Identical bytes")


@pytest.mark.ci
def test_a_long_cut_fails_the_captures_of_that_node_alone(fleet, cable, pace, figure):
    fleet.start_worker(*pace.flags("--unreachable-after", 3))
    id, _ = fleet.start_capture(300, "far")
    cable.cut()
    cut_at = time.time()
    assert fleet.capture(node_id="sim-0", pid=1, duration=0.1)["status"] == "finished"

    record = fleet.final(id)
    assert record["error"]["code"] == "agent_unreachable"
    assert FAR in record["error"]["detail"]
    cable.repair()
    fleet.end_workers()
    fleet.start_worker()
    wait_for(lambda: fleet.node("far")["status"] == "online", "its heartbeats")
    assert fleet.capture(kind="stacks", node_id="far", pid=fleet.processes.target("sleeper").pid)[
        "has_result"
    ]
    assert fleet.record(id) == record
    assert fleet.capture_count(id) == 1
    figure("Node cut off for good", "`agent_unreachable` after", timestamp(record, "finished") - cut_at, 25)
