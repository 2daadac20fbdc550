import signal
import sys

import pytest

from fleetprof.store import keys
from support.problems import assert_problem
from support.service import Service
from support.waiting import wait_for

BUDGET = 10**8
FLAGS = ("--store-budget-bytes", BUDGET, "--agent-timeout", 60)


@pytest.fixture(scope="module")
def _own():
    with Service() as service:
        yield service.start(*FLAGS)


@pytest.fixture
def service(_own):
    """Has no records at the start of each test."""
    yield _own
    for collection, id in (("batches", "batch_id"), ("profiles", "profiling_id")):
        for record in _own.http.get(f"/{collection}").json()["items"]:
            _own.http.delete(f"/{collection}/{record[id]}")
    _own.redis.delete(keys.RESULT_BYTES, keys.CAPTURES_OFF)


@pytest.fixture
def dump(service, processes):
    pid = processes.target("sleeper").pid
    return lambda **body: service.capture(kind="stacks", pid=pid, **body)["profiling_id"]


def leave_room_for(service, size):
    """Counts made-up results against the budget, until `size` bytes of it are left for the real ones."""
    real = sum(map(service.redis.strlen, service.redis.scan_iter(keys.RESULT + "*")))
    service.redis.set(keys.RESULT_BYTES, BUDGET - size + real)


def stored_keys(service):
    kinds = ("record", "result:", "index", "members", "plan", "group", "expiry", "evictable", "deleted")
    return [key for kind in kinds for key in service.redis.scan_iter(f"fleetprof:{kind}*")]


def test_the_oldest_results_are_evicted_but_never_pinned_ones_or_an_unfinished_batchs(
    service, processes, dump
):
    service.use_api(*FLAGS)
    pinned, old, newer = dump(), dump(), dump()
    service.http.put(f"/profiles/{pinned}/pin")
    brief, lasting = processes.target("sleeper"), processes.target("sleeper")
    batch = service.submit(
        "batches", kind="wall", duration=600, targets=[{"pid": brief.pid}, {"pid": lasting.pid}]
    )
    wait_for(lambda: service.is_sampling(brief.pid) and service.is_sampling(lasting.pid), "both members")
    service.wait_for_samples(brief.pid)
    processes.end(brief)
    listed = {"batch_id": batch, "status": "finished"}
    [member] = wait_for(
        lambda: service.http.get("/profiles", params=listed).json()["items"], "a member to end"
    )

    def has_result(id):
        return service.http.get(f"/profiles/{id}").json()["has_result"]

    leave_room_for(service, int(service.redis.get(keys.RESULT_BYTES)) - 1)
    wait_for(lambda: not has_result(old), "an eviction")
    assert_problem(service.http.get(f"/profiles/{old}/result"), 410, "result_evicted")
    assert has_result(newer)

    leave_room_for(service, 1)
    assert_problem(service.http.post("/profiles", json={"pid": 1}), 429, "overloaded", "budget")
    assert (has_result(newer), has_result(pinned), has_result(member["profiling_id"])) == (False, True, True)

    service.http.post(f"/batches/{batch}/cancel")
    wait_for(
        lambda: service.http.get(f"/batches/{batch}/result").status_code == 410, "the batch to be evicted"
    )
    assert not service.final(batch, "batches")["complete"]
    assert service.summary(pinned)["threads"]


def test_a_group_keeps_its_newest_results(service, processes):
    service.use_api(*FLAGS)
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


def test_a_member_that_was_pinned_when_eviction_passed_can_go_once_unpinned(service, processes):
    service.use_api(*FLAGS)
    batch = service.capture("batches", kind="stacks", targets=[{"pid": processes.target("sleeper").pid}])[
        "batch_id"
    ]
    [member] = [
        item["profiling_id"]
        for item in service.http.get("/profiles", params={"batch_id": batch}).json()["items"]
    ]
    service.http.put(f"/profiles/{member}/pin")
    leave_room_for(service, 1)
    assert_problem(service.http.post("/profiles", json={"pid": 1}), 429, "overloaded")
    service.http.delete(f"/profiles/{member}/pin")
    service.submit(pid=2**22 + 1)
    assert service.final(member)["evicted"] and service.final(batch, "batches")["evicted"]


def test_a_batch_accepted_before_captures_go_off_still_runs(service, processes):
    service.use_api(*FLAGS)
    processes.target("sleeper", "accepted-in-time")
    # The batch can't be resolved until the agent answers.
    service.agents["alpha"].send_signal(signal.SIGSTOP)
    try:
        batch = service.submit("batches", kind="stacks", selector={"match": "accepted-in-time"})
        service.http.put("/captures", json={"enabled": False})
    finally:
        service.agents["alpha"].send_signal(signal.SIGCONT)
    assert service.final(batch, "batches")["complete"]


def test_records_expire_unless_pinned_and_leave_nothing_behind(service, processes, dump):
    service.use_api("--retention", 1)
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


@pytest.mark.ci
def test_the_longest_duration_ends_the_capture_but_not_the_command(service):
    service.use_api(*FLAGS, "--max-duration", 0.5)
    # It outlasts the capture, whenever that ends.
    code = (
        "import fleetprof, time\n"
        "while not fleetprof.Client().profiles(status='finished').items: time.sleep(0.1)\n"
        "time.sleep(2); print('reached its end')"
    )
    done = service.cli("wall", "--", sys.executable, "-c", code)
    assert "reached its end" in done.stdout and "Ending the command" not in done.stderr


@pytest.mark.ci
def test_the_operators_limits_on_results_and_members(service, processes, dump):
    service.use_api("--max-result-bytes", 100, "--max-targets", 1, "--max-duration", 2)
    assert service.final(dump())["error"]["code"] == "result_too_large"
    assert service.final(dump())["duration"] == 2
    for _ in range(2):
        processes.target("sleeper", "too-many-of-these")
    record = service.capture("batches", kind="stacks", selector={"match": "too-many-of-these"})
    assert (record["status"], record["error"]["code"], record["total"]) == ("failed", "too_large", 0)
