import shutil
import signal
import subprocess
import time

import pytest

from fleetprof.store import keys
from support.faulty import timestamp
from support.waiting import wait_for


@pytest.mark.ci
def test_results_that_complete_while_redis_is_down_are_stored(fleet, pace, figure):
    seconds = pace.pick(2, 45)
    fleet.start_worker()
    leaving = fleet.start_agent("leaving")
    earlier = fleet.capture(node_id="sim-0", pid=1, duration=0.1)
    ongoing = fleet.submit(node_id="sim-0", pid=2, duration=300)
    captures = [fleet.start_capture(1.5, node_id) for node_id in ("alpha", "leaving")]
    fleet.stop(fleet.redis_process, signal.SIGKILL)
    back_at = time.monotonic() + seconds

    for reply in (
        fleet.http.post("/profiles", json={"node_id": "sim-0", "pid": 1}),
        fleet.http.get(f"/profiles/{ongoing}"),
        fleet.http.get("/profiles"),
        fleet.http.get(f"{fleet.url}/readyz"),
    ):
        assert (reply.status_code, reply.json()["code"]) == (503, "store_unavailable")
        assert int(reply.headers["Retry-After"]) > 0
    assert fleet.http.get(f"{fleet.url}/healthz").is_success
    wait_for(lambda: not any(fleet.is_sampling(pid) for _, pid in captures), "the captures to end")
    # Once this agent stops, the worker has the only copy of its result, under an expired lease.
    fleet.stop(leaving)
    wait_for(lambda: time.monotonic() > back_at, "the outage to pass", 60)
    fleet.start_redis()
    started_at = time.time()

    late = max(timestamp(fleet.assert_captured_once(id, 1.5), "finished") for id, _ in captures) - started_at
    assert fleet.record(earlier["profiling_id"]) == earlier
    assert fleet.http.post(f"/profiles/{ongoing}/cancel").json()["status"] == "running"
    assert fleet.final(ongoing)["has_result"]
    assert fleet.simulated_starts()[ongoing] == 1
    assert fleet.capture(node_id="sim-1", pid=1, duration=0.1)["status"] == "finished"
    fleet.assert_nothing_pending()
    outcome = "503 with `Retry-After`; results from the outage are stored after it by"
    figure(f"Redis killed, and down for {seconds} s", outcome, max(late, 0), 2)


@pytest.mark.ci
def test_a_paused_redis_loses_nothing(fleet):
    fleet.start_worker()
    id, pid = fleet.start_capture(1)
    fleet.redis_process.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: not fleet.is_sampling(pid), "the capture to end")
    finally:
        fleet.redis_process.send_signal(signal.SIGCONT)
    fleet.assert_captured_once(id, 1)
    fleet.assert_nothing_pending()


@pytest.mark.ci
def test_a_full_redis_refuses_new_work_and_finishes_what_it_accepted(fleet, figure):
    accepted = [fleet.submit(node_id="sim-0", pid=1, duration=duration) for duration in (0.1, 300)]
    # This capture is bound to an agent only once Redis is full, and binding is a separate write.
    agent = fleet.start_agent("late")
    wait_for(lambda: "registered as" in fleet.log("late"), "it to know that it has registered")
    fleet.stop(agent)
    assert fleet.node("late")["status"] == "stopped"
    late = fleet.submit(kind="stacks", node_id="late", pid=fleet.processes.target("sleeper").pid)

    def names():
        ours = (keys.RECORD, keys.RQ_JOB, keys.PLAN, keys.IDEMPOTENCY, keys.INDEX)
        return {
            key for key in fleet.redis.scan_iter(count=10**5) if key.decode().startswith(ours)
        }, fleet.redis.xlen(keys.AUDIT)

    fleet.redis.config_set("maxmemory", 1)
    try:
        before, audited = names()
        for collection, body in (
            ("profiles", {"node_id": "sim-0", "pid": 1, "tags": {"new": "index"}}),
            ("batches", {"selector": {"nodes": ["sim-*"]}}),
        ):
            reply = fleet.http.post(f"/{collection}", json=body, headers={"Idempotency-Key": collection})
            assert (reply.status_code, reply.json()["code"]) == (429, "overloaded")
            assert "maxmemory" in reply.json()["detail"]
        assert names()[0] <= before
        assert names()[1] == audited

        fleet.start_worker()
        assert fleet.final(accepted[0])["status"] == "finished"
        assert fleet.summary(accepted[0])["top"][0]["function"] == "hot"
        agent = fleet.start_agent("late")
        assert fleet.final(late)["error"] is None
        fleet.stop(agent)
        fleet.http.post(f"/profiles/{accepted[1]}/cancel").raise_for_status()
        assert fleet.final(accepted[1])["status"] == "cancelled"
        fleet.http.delete(f"/profiles/{accepted[0]}").raise_for_status()
        fleet.assert_nothing_pending()
    finally:
        fleet.redis.config_set("maxmemory", 0)
    assert fleet.capture(node_id="sim-0", pid=1, duration=0.1)["status"] == "finished"
    figure("Redis full", "429 `overloaded` and nothing written; accepted captures finish")


@pytest.mark.ci
def test_when_redis_loses_its_last_writes_every_id_that_is_left_still_ends(fleet, tmp_path, figure):
    """As after a crash of its host, or a restore from a backup."""
    fleet.start_worker()
    kept = fleet.capture(node_id="sim-0", pid=1, duration=0.1)
    rolled_back, ongoing = (fleet.submit(node_id="sim-0", pid=1, duration=300) for _ in range(2))
    wait_for(lambda: {rolled_back, ongoing} <= fleet.simulated_starts().keys(), "both to begin")
    fleet.redis_process.send_signal(signal.SIGSTOP)
    # A folder since Redis 7, and a file before.
    (log,) = fleet.folder.glob("appendonly*")
    subprocess.run(["cp", "-a", log, tmp_path], check=True)
    fleet.redis_process.send_signal(signal.SIGCONT)

    fleet.http.post(f"/profiles/{rolled_back}/cancel").raise_for_status()
    assert fleet.final(rolled_back)["has_result"]
    wait_for(lambda: fleet.is_released(rolled_back), "the agent to drop its copy")
    forgotten, pid = fleet.start_capture(300)
    fleet.stop(fleet.redis_process, signal.SIGKILL)
    shutil.move(log, tmp_path / "newer")
    shutil.move(tmp_path / log.name, log)
    fleet.start_redis()

    assert fleet.record(kept["profiling_id"]) == kept
    assert fleet.http.get(f"/profiles/{forgotten}").status_code == 404
    wait_for(lambda: not fleet.is_sampling(pid), "the capture that Redis forgot to be stopped")
    assert fleet.final(rolled_back)["error"]["code"] == "result_lost"
    fleet.http.post(f"/profiles/{ongoing}/cancel").raise_for_status()
    assert fleet.final(ongoing)["has_result"]
    assert fleet.simulated_starts()[rolled_back] == fleet.simulated_starts()[ongoing] == 1
    fleet.assert_nothing_pending()
    figure(
        "Redis loses its last writes", "Ids from then are `not_found`, results `result_lost`; none recaptured"
    )
