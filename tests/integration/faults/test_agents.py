import signal
import time

from support.faulty import moment
from support.lone_agent import py_spies_on, wait_until_sampling
from support.processes import is_alive
from support.waiting import wait_for


def test_a_killed_agent_fails_its_own_captures_and_no_others(fleet, pace, figure):
    fleet.start_worker(*pace.flags("--unreachable-after", 3))
    agent = fleet.start_agent("doomed")
    id, pid = fleet.begin(300, "doomed")
    bystander = fleet.submit(node_id="sim-0", pid=1, duration=300)
    fleet.stop(agent, signal.SIGKILL)
    killed_at = time.time()
    count = pace.pick(500, 5000)
    targets = [{"node_id": "doomed", "pid": 2**30 + n} for n in range(count)]
    batch = fleet.submit("batches", targets=targets)

    def is_sent():
        record = fleet.record(batch, "batches")
        return record["total"] == count and not record["counts"]["queued"]

    wait_for(is_sent, "the batch to be sent")
    meanwhile = fleet.capture(node_id="sim-1", pid=1, duration=0.1)

    record = fleet.final(id)
    assert record["error"]["code"] == "agent_unreachable"
    assert "refused" in record["error"]["detail"]
    assert fleet.final(batch, "batches")["counts"]["failed"] == count
    assert meanwhile["status"] == "finished"
    assert fleet.http.post(f"/profiles/{bystander}/cancel").json()["status"] == "running"
    assert fleet.final(bystander)["has_result"]
    assert is_alive(pid)
    assert not py_spies_on(pid)
    figure("Agent killed", "`agent_unreachable` after", moment(record, "finished") - killed_at, 25)
    waited = moment(meanwhile, "started") - moment(meanwhile, "created")
    figure(f"{count:,} captures wait for a dead agent", "One on another node starts after", waited, 1)


def test_an_agent_that_comes_back_does_not_capture_again(fleet, figure):
    fleet.start_worker()
    agent = fleet.start_agent("phoenix")
    id, pid = fleet.begin(300, "phoenix")
    fleet.stop(agent, signal.SIGKILL)
    agent = fleet.start_agent("phoenix")
    back_at = time.time()

    record = fleet.final(id)
    assert record["error"]["code"] == "agent_restarted"
    assert fleet.attaches(pid) == 1
    late = max(moment(record, "finished") - back_at, 0)
    figure("Agent killed and started again", "`agent_restarted`, after it registers by", late, 2)

    # An orderly restart, as in an upgrade, keeps what was sampled and holds new requests for the successor.
    id, pid = fleet.begin(300, "phoenix")
    wait_until_sampling(pid)
    assert fleet.stop(agent) == 0
    waiting = fleet.submit(kind="stacks", node_id="phoenix", pid=pid)
    agent = fleet.start_agent("phoenix")
    assert "stopped_early" in [warning["code"] for warning in fleet.final(id)["warnings"]]
    assert fleet.summary(id)["top"][0]["function"] == "nap"
    assert fleet.final(waiting)["status"] == "finished"
    fleet.stop(agent)
    figure("Agent gets SIGTERM, and is started again", "Partial result kept; new requests wait for it")
