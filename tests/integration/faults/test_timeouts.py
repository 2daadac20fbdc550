import signal

import pytest

from fleetprof.store import keys
from support.faulty import FaultyService, timestamp
from support.waiting import wait_for


@pytest.fixture(scope="module")
def timeout(pace):
    # The default is ten minutes, which is too long even for the full campaign.
    return pace.pick(4, 10)


@pytest.fixture(scope="module")
def _shared_fleet(pace, timeout):
    with FaultyService(pace) as service:
        service.start("--start-timeout", timeout, worker=False, agent=False).start_simulated_agents(1)
        yield service


@pytest.mark.ci
def test_waiting_behind_a_full_worker_is_not_a_start_timeout(fleet):
    fleet.worker_name(fleet.start_worker("--max-in-flight", 2))
    batch = fleet.submit("batches", duration=300, targets=[{"pid": pid} for pid in (1, 2, 3)])
    wait_for(lambda: fleet.record(batch, "batches")["counts"]["running"] == 2, "the worker to be full")
    [waiting] = fleet.redis.zrange(keys.DEADLINES, 0, -1)
    deadline = fleet.redis.zscore(keys.DEADLINES, waiting)
    wait_for(lambda: fleet.redis.zscore(keys.DEADLINES, waiting) != deadline, "its deadline to pass")
    assert fleet.record(waiting.decode())["status"] == "queued"

    running = fleet.http.get("/profiles", params={"batch_id": batch, "status": "running"}).json()["items"]
    fleet.http.post(f"/profiles/{running[0]['profiling_id']}/cancel").raise_for_status()
    wait_for(lambda: waiting.decode() in fleet.simulated_starts(), "it to start once there is room")


@pytest.mark.ci
def test_requests_time_out_with_no_worker_alive(fleet, timeout, figure):
    fleet.worker_name(fleet.start_worker())
    abandoned = fleet.submit(node_id="sim-0", pid=1, duration=300)
    wait_for(lambda: abandoned in fleet.simulated_starts(), "it to begin")
    fleet.stop(fleet.worker, signal.SIGKILL)
    # An earlier test's worker may have left this behind, and it would extend the deadlines.
    fleet.redis.delete(keys.WORKER_FULL)
    single = fleet.submit(node_id="sim-0", pid=2)
    batch = fleet.submit("batches", selector={"nodes": ["sim-0"]})

    record = fleet.final(single)
    assert record["error"]["code"] == "start_timeout"
    assert fleet.final(batch, "batches")["error"]["code"] == "start_timeout"
    assert fleet.final(abandoned)["error"]["code"] == "result_lost"
    fleet.assert_nothing_pending()
    late = timestamp(record, "finished") - timestamp(record, "created") - timeout
    figure("No worker alive", f"`start_timeout`, past `--start-timeout {timeout}` by", late, 1)
