import signal
import time

import pytest

from support.faulty import timestamp
from support.processes import is_alive
from support.waiting import wait_for


def test_a_killed_agent_fails_its_own_captures_and_no_others(fleet, pace, figure):
    fleet.start_worker(*pace.flags("--unreachable-after", 3))
    agent = fleet.start_agent("killed")
    id, pid = fleet.start_capture(300, "killed")
    other = fleet.submit(node_id="sim-0", pid=1, duration=300)
    fleet.stop(agent, signal.SIGKILL)
    killed_at = time.time()
    count = pace.pick(250, 5000)
    targets = [{"node_id": "killed", "pid": 2**30 + n} for n in range(count)]
    batch = fleet.submit("batches", targets=targets)

    def is_sent():
        record = fleet.record(batch, "batches")
        return record["total"] == count and not record["counts"]["queued"]

    wait_for(is_sent, "the batch to be sent", 120)
    meanwhile = fleet.capture(node_id="sim-1", pid=1, duration=0.1)

    record = fleet.final(id)
    assert record["error"]["code"] == "agent_unreachable"
    assert "refused" in record["error"]["detail"]
    assert fleet.final(batch, "batches")["counts"]["failed"] == count
    assert meanwhile["status"] == "finished"
    assert fleet.http.post(f"/profiles/{other}/cancel").json()["status"] == "running"
    assert fleet.final(other)["has_result"]
    assert is_alive(pid)
    assert not fleet.is_sampling(pid)
    figure("Agent killed", "`agent_unreachable` after", timestamp(record, "finished") - killed_at, 25)
    waited = timestamp(meanwhile, "started") - timestamp(meanwhile, "created")
    figure(f"{count:,} captures wait for a dead agent", "One on another node starts after", waited, 1)


@pytest.mark.ci
def test_an_agent_that_comes_back_does_not_capture_again(fleet, figure):
    fleet.start_worker()
    agent = fleet.start_agent("restarted")
    id, pid = fleet.start_capture(300, "restarted")
    fleet.stop(agent, signal.SIGKILL)
    agent = fleet.start_agent("restarted")
    back_at = time.time()

    record = fleet.final(id)
    assert record["error"]["code"] == "agent_restarted"
    assert fleet.capture_count(id) == 1
    late = max(timestamp(record, "finished") - back_at, 0)
    figure("Agent killed and started again", "`agent_restarted`, after it registers by", late, 2)

    # After SIGTERM, as in an upgrade, the samples so far are kept, and new requests wait for the new agent.
    id, pid = fleet.start_capture(300, "restarted")
    fleet.wait_for_samples(pid)
    assert fleet.stop(agent) == 0
    waiting = fleet.submit(kind="stacks", node_id="restarted", pid=pid)
    agent = fleet.start_agent("restarted")
    assert "stopped_early" in [warning["code"] for warning in fleet.final(id)["warnings"]]
    assert fleet.summary(id)["top"][0]["function"] == "nap"
    assert fleet.final(waiting)["status"] == "finished"
    fleet.stop(agent)
    figure("Agent gets SIGTERM, and is started again", "Partial result kept; new requests wait for it")


@pytest.mark.ci
def test_captures_that_a_stopping_agent_has_not_begun_run_on_the_next(fleet):
    worker = fleet.start_worker()
    agent = fleet.start_agent("upgraded", "--max-captures", 1)
    first, pid = fleet.start_capture(300, "upgraded")
    fleet.wait_for_samples(pid)
    waiting = [fleet.submit(kind="wall", node_id="upgraded", pid=pid, duration=0.2) for _ in range(3)]
    wait_for(lambda: all(map(fleet.capture_count, waiting)), "the agent to have them")

    assert fleet.stop(agent) == 0
    fleet.stop(worker)
    fleet.start_worker()
    agent = fleet.start_agent("upgraded")

    assert fleet.final(first)["has_result"]
    assert [fleet.final(id)["error"] for id in waiting] == [None] * 3
    assert {fleet.summary(id)["top"][0]["function"] for id in waiting} == {"nap"}
    fleet.stop(agent)
