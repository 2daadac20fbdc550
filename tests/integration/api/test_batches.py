import uuid

import pytest

from support.problems import assert_problem

NO_SUCH_PID = 2**22 + 1


@pytest.fixture
def marker():
    return f"marker-{uuid.uuid4().hex}"


def members_of(service, batch_id):
    return service.http.get("/profiles", params={"batch_id": batch_id, "limit": 1000}).json()["items"]


def test_one_members_failure_does_not_fail_the_rest(service, processes):
    pid = processes.target("sleeper").pid
    targets = [
        {"pid": pid},
        {"ip": "127.0.0.1", "pid": pid},
        {"pid": NO_SUCH_PID},
        {"node_id": "nowhere", "pid": 1},
    ]
    record = service.capture("batches", kind="stacks", targets=targets)
    assert (record["status"], record["has_result"], record["complete"], record["total"]) == (
        "finished",
        True,
        False,
        3,
    )
    assert record["counts"] == {"queued": 0, "running": 0, "finished": 1, "failed": 2, "cancelled": 0}
    summary = service.summary(record["batch_id"], "batches")
    assert [(m["node_id"], m["code"]) for m in summary["missing"]] == [
        ("alpha", "no_such_process"),
        ("nowhere", "unknown_node"),
    ]
    assert [member["pid"] for group in summary["groups"] for member in group["members"]] == [pid]
    for format in ("text", "markdown", "html", "svg"):
        assert "nowhere" in service.http.get(f"/batches/{record['batch_id']}/result?format={format}").text


def test_a_batch_whose_members_all_fail_says_why(service):
    record = service.capture("batches", targets=[{"pid": NO_SUCH_PID + n} for n in range(450)])
    assert (record["status"], record["counts"]["failed"], record["error"]["code"]) == (
        "failed",
        450,
        "no_such_process",
    )
    assert len({member["pid"] for member in members_of(service, record["batch_id"])}) == 450
    assert_problem(service.http.get(f"/batches/{record['batch_id']}/result"), 409, "no_result")
    assert service.http.delete(f"/batches/{record['batch_id']}").status_code == 204
    assert members_of(service, record["batch_id"]) == []


def test_no_match_says_what_was_searched(service, marker):
    error = service.capture("batches", selector={"match": marker, "labels": {"env": "te*"}})["error"]
    assert error["code"] == "no_match"
    assert marker in error["detail"] and "env=te*" in error["detail"] and "1 node (alpha)" in error["detail"]


def test_a_selector_a_dry_run_a_sample_and_a_label(service, processes, marker):
    pids = [
        processes.target("sleeper", marker, env={"FLEETPROF_LABELS": f"shard=s{n},team=all"}).pid
        for n in range(3)
    ]

    def would_profile(selector, **more):
        reply = service.http.post("/batches", json={"selector": selector, "dry_run": True, **more})
        assert reply.status_code == 200
        return [item["pid"] for item in reply.json()["items"]]

    assert would_profile({"match": marker}) == sorted(pids)
    assert would_profile({"match": marker, "labels": {"shard": "s[01]"}, "nodes": ["al*"]}) == sorted(
        pids[:2]
    )
    assert would_profile({"match": marker, "nodes": ["beta"]}) == []
    assert len(set(would_profile({"match": marker}, sample=2)) & set(pids)) == 2
    assert service.agents["alpha"].pid not in would_profile({"labels": {"env": "test"}})
    assert service.agents["alpha"].pid in would_profile({"labels": {"role": "fleetprof-agent"}})

    record = service.capture("batches", kind="stacks", selector={"match": marker}, tags={"run": marker})
    assert (record["complete"], record["selector"]["match"]) == (True, marker)
    assert service.http.get("/batches", params={"tag": f"run={marker}", "node_id": "alpha"}).json()[
        "items"
    ] == [record]
    by_id = {"batch_id": record["batch_id"], "label": "team=all"}
    assert service.http.get("/batches", params=by_id).json()["items"] == [record]
    narrowed = service.summary(record["batch_id"], "batches", label="shard=s1")
    assert [process["pid"] for process in narrowed["processes"]] == [pids[1]]

    first, second, third = (member["profiling_id"] for member in members_of(service, record["batch_id"]))
    service.http.delete(f"/profiles/{first}")
    assert not service.final(record["batch_id"], "batches")["complete"]
    assert [
        member["profiling_id"] for member in service.summary(record["batch_id"], "batches")["missing"]
    ] == [first]
    service.http.put(f"/profiles/{second}/pin")
    service.http.delete(f"/batches/{record['batch_id']}")
    assert service.summary(second)["threads"]
    assert service.http.get(f"/profiles/{third}").status_code == 404


def test_cancelling_a_batch_keeps_what_its_members_have(service, processes):
    pids = [processes.target("sleeper").pid for _ in range(2)]
    id = service.submit("batches", kind="wall", duration=600, targets=[{"pid": pid} for pid in pids])
    for pid in pids:
        service.wait_for_samples(pid)
    assert service.http.get(f"/batches/{id}", params={"wait": 0.1}).json()["counts"]["running"] == 2
    assert_problem(service.http.get(f"/batches/{id}/result"), 409, "not_ready")
    service.http.post(f"/batches/{id}/cancel")
    record = service.final(id, "batches")
    assert (record["status"], record["has_result"]) == ("cancelled", True)
    assert service.summary(id, "batches")["top"][0]["function"] == "nap"


def test_a_diff_refuses_different_kinds_and_never_passes_on_missing_members(service, processes):
    pid = processes.target("sleeper").pid
    wall = {"kind": "wall", "duration": 2}
    partly = service.submit("batches", **wall, targets=[{"pid": pid}, {"pid": NO_SUCH_PID}])
    whole = service.capture(**wall, pid=processes.target("sleeper").pid)["profiling_id"]
    dump = service.capture(kind="stacks", pid=pid)["profiling_id"]
    service.final(partly, "batches")
    assert_problem(
        service.http.get("/diff", params={"base": whole, "new": dump}), 422, "invalid_request", "wall"
    )
    changes = service.http.get("/diff", params={"base": whole, "new": partly}).json()
    assert (changes["verdict"], len(changes["new"]["missing"])) == ("inconclusive", 1)
    assert "<svg" in service.http.get("/diff", params={"base": whole, "new": whole, "format": "svg"}).text


def test_members_do_not_repeat_the_stack_of_their_batchs_trigger(service):
    trigger = {"type": "lag", "frames": [{"function": "f", "file": "f.py", "line": 1}]}
    record = service.capture("batches", targets=[{"pid": NO_SUCH_PID}], trigger=trigger)
    [member] = members_of(service, record["batch_id"])
    assert (record["trigger"]["frames"], member["trigger"]["type"], member["trigger"]["frames"]) == (
        trigger["frames"],
        "lag",
        [],
    )


def test_members_can_be_listed_by_node_and_pid(service):
    places = [(node, pid) for node in ("web", "web-2", "web-10") for pid in (9, 10, 100)]
    targets = [{"node_id": node, "pid": pid} for node, pid in reversed(places)]
    query = {
        "batch_id": service.capture("batches", targets=targets)["batch_id"],
        "order": "target",
        "limit": 5,
    }
    first = service.http.get("/profiles", params=query).json()
    service.http.delete(f"/profiles/{first['items'][-1]['profiling_id']}").raise_for_status()
    rest = service.http.get("/profiles", params={**query, "cursor": first["next_cursor"]}).json()

    assert [(each["node_id"], each["pid"]) for each in first["items"] + rest["items"]] == places
    assert service.http.get("/profiles", params={"order": "target"}).status_code == 422
