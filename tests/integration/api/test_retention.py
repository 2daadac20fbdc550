import signal

import pytest

from support.problems import assert_problem
from support.waiting import wait_for


@pytest.fixture
def dump(own_service, processes):
    pid = processes.target("sleeper").pid
    return lambda **body: own_service.capture(kind="stacks", pid=pid, **body)["profiling_id"]


def stored_keys(service):
    kinds = ("record", "result:", "index", "members", "plan", "group", "expiry", "evictable", "deleted")
    return [key for kind in kinds for key in service.redis.scan_iter(f"fleetprof:{kind}*")]


def test_records_expire_unless_pinned_and_leave_nothing_behind(own_service, processes, dump):
    service = own_service.start("--retention", "1")
    pid = processes.target("sleeper").pid
    pinned = service.submit(kind="wall", pid=pid, duration=1)
    batch = service.submit("batches", kind="wall", duration=1, targets=[{"pid": pid}])
    assert service.http.put(f"/profiles/{pinned}/pin").json()["pinned"]
    assert service.http.put(f"/batches/{batch}/pin").json()["pinned"]
    assert service.final(pinned)["expires_at"] is service.final(batch, "batches")["expires_at"] is None

    later = dump(retention={"group": "g", "keep": 5})
    wait_for(lambda: service.http.get(f"/profiles/{later}").status_code == 404, "it to expire")
    assert service.summary(pinned)["samples"] and service.summary(batch, "batches")["samples"]

    assert service.http.delete(f"/profiles/{pinned}/pin").json()["expires_at"]
    service.http.delete(f"/batches/{batch}/pin")
    wait_for(lambda: not stored_keys(service), "everything to expire")
    assert service.redis.get("fleetprof:result_bytes") == b"0"


def test_the_oldest_results_are_evicted_but_never_pinned_ones_or_an_unfinished_batchs(
    own_service, processes, dump
):
    service = own_service.start()
    pinned, old, newer = dump(), dump(), dump()
    service.http.put(f"/profiles/{pinned}/pin")
    brief, lasting = processes.target("split"), processes.target("sleeper")
    batch = service.submit(
        "batches", kind="wall", duration=600, targets=[{"pid": brief.pid}, {"pid": lasting.pid}]
    )
    wait_for(lambda: service.is_sampling(brief.pid) and service.is_sampling(lasting.pid), "both members")
    service.http.get(f"/batches/{batch}", params={"wait": 0.5})
    processes.end(brief)
    listed = {"batch_id": batch, "status": "finished"}
    [member] = wait_for(
        lambda: service.http.get("/profiles", params=listed).json()["items"], "a member to end"
    )

    def restart_with_budget(size):
        service.api.terminate()
        service.api.wait()
        service.start_api("--store-budget-bytes", size)

    def has_result(id):
        return service.http.get(f"/profiles/{id}").json()["has_result"]

    restart_with_budget(int(service.redis.get("fleetprof:result_bytes")) - 1)
    wait_for(lambda: not has_result(old), "an eviction")
    assert_problem(service.http.get(f"/profiles/{old}/result"), 410, "result_evicted")
    assert has_result(newer)

    restart_with_budget(1)
    assert_problem(service.http.post("/profiles", json={"pid": 1}), 429, "overloaded", "budget")
    assert (has_result(newer), has_result(pinned), has_result(member["profiling_id"])) == (False, True, True)

    service.http.post(f"/batches/{batch}/cancel")
    wait_for(
        lambda: service.http.get(f"/batches/{batch}/result").status_code == 410, "the batch to be evicted"
    )
    assert not service.final(batch, "batches")["complete"]
    assert service.summary(pinned)["threads"]


def test_a_group_keeps_its_newest_results(service, processes):
    pid, group = processes.target("sleeper").pid, {"group": "rotating", "keep": 2}

    def capture(pid):
        return service.capture(kind="stacks", pid=pid, retention=group, tags={"in": "rotating"})[
            "profiling_id"
        ]

    pinned = capture(pid)
    service.http.put(f"/profiles/{pinned}/pin")
    results = [capture(pid) for _ in range(3)]
    failures = [capture(2**22 + 1) for _ in range(3)]
    left = service.http.get("/profiles", params={"tag": "in=rotating"}).json()["items"]
    assert [record["profiling_id"] for record in left[::-1]] == [pinned, *results[1:], *failures[1:]]


def test_without_a_worker_the_queue_has_a_limit_and_a_cancel_is_immediate(own_service):
    service = own_service.start("--max-queued", "3", worker=False)
    single = service.submit(pid=1)
    batch = service.submit("batches", targets=[{"pid": 1}, {"pid": 2}])
    wait_for(lambda: service.http.get(f"/batches/{batch}").json()["total"] == 2, "the members")
    refused = service.http.post("/profiles", json={"pid": 1})
    assert_problem(refused, 429, "overloaded", "limit is 3")
    assert refused.headers["retry-after"]

    assert service.http.post(f"/profiles/{single}/cancel").json()["status"] == "cancelled"
    assert_problem(service.http.get(f"/profiles/{single}/result"), 409, "no_result", "cancelled")
    assert_problem(
        service.http.post("/batches", json={"targets": [{"pid": 1}, {"pid": 2}]}), 429, "overloaded"
    )
    record = service.http.post(f"/batches/{batch}/cancel").json()
    assert (record["status"], record["counts"]["cancelled"], record["has_result"]) == ("cancelled", 2, False)
    assert service.redis.llen("rq:queue:fleetprof") == service.redis.llen("rq:queue:fleetprof-batch") == 0


def test_the_operators_limits_on_results_and_members(own_service, processes, dump):
    service = own_service.start("--max-result-bytes", "100", "--max-targets", "1", "--max-duration", "2")
    assert service.final(dump())["error"]["code"] == "result_too_large"
    assert service.final(dump())["duration"] == 2
    for _ in range(2):
        processes.target("sleeper", "too-many-of-these")
    record = service.capture("batches", kind="stacks", selector={"match": "too-many-of-these"})
    assert (record["status"], record["error"]["code"], record["total"]) == ("failed", "too_large", 0)


def test_a_member_that_was_pinned_when_eviction_passed_can_go_once_unpinned(own_service, processes):
    service = own_service.start()
    batch = service.capture("batches", kind="stacks", targets=[{"pid": processes.target("sleeper").pid}])[
        "batch_id"
    ]
    [member] = [
        item["profiling_id"]
        for item in service.http.get("/profiles", params={"batch_id": batch}).json()["items"]
    ]
    service.http.put(f"/profiles/{member}/pin")
    service.api.terminate()
    service.api.wait()
    service.start_api("--store-budget-bytes", 1)
    assert_problem(service.http.post("/profiles", json={"pid": 1}), 429, "overloaded")
    service.http.delete(f"/profiles/{member}/pin")
    service.submit(pid=2**22 + 1)
    assert service.final(member)["evicted"] and service.final(batch, "batches")["evicted"]


def test_waiting_behind_a_full_worker_is_not_a_start_timeout(own_service):
    service = own_service.start("--start-timeout", 1.5, worker=False, agent=False)
    service.start_worker("--max-in-flight", 2)
    service.start_simulated_agents(1)
    wait_for(lambda: service.http.get("/workers").json()["items"], "the worker")
    assert service.capture("batches", duration=3, targets=[{"pid": pid} for pid in (1, 2, 3)])["complete"]


def test_cancelling_takes_just_its_own_jobs_out_of_the_queue(own_service):
    service = own_service.start(worker=False, agent=False)
    service.start_simulated_agents(1)
    batches = []
    for _ in range(3):
        batches.append(service.submit("batches", targets=[{"pid": pid} for pid in range(1, 301)]))
        wait_for(lambda: service.http.get(f"/batches/{batches[-1]}").json()["total"] == 300, "the members")
    queue = service.redis.lrange("rq:queue:fleetprof-batch", 0, -1)
    service.http.post(f"/profiles/{queue[400].decode()}/cancel")
    service.http.post(f"/batches/{batches[1]}/cancel")
    assert service.redis.lrange("rq:queue:fleetprof-batch", 0, -1) == queue[:300] + queue[600:]
    service.http.delete(f"/batches/{batches[2]}")
    assert service.redis.lrange("rq:queue:fleetprof-batch", 0, -1) == queue[:300]


def test_a_batch_accepted_before_captures_go_off_still_runs(own_service):
    service = own_service.start("--agent-timeout", 60, agent=False)
    agents = service.start_simulated_agents(1)
    agents.send_signal(signal.SIGSTOP)
    batch = service.submit("batches", duration=0.1, selector={"nodes": ["sim-0"]})
    service.http.put("/captures", json={"enabled": False})
    agents.send_signal(signal.SIGCONT)
    assert service.final(batch, "batches")["complete"]
