"""Records keep what was known of their processes, and the API knows what agents will refuse."""

import uuid

import pytest


def test_members_that_exit_or_are_deleted_keep_their_names(service, processes):
    marker = uuid.uuid4().hex
    ranks = [processes.target("replica", "waits", marker, env={"RANK": rank}) for rank in range(3)]
    listed = service.http.get("/processes", params={"match": marker}).json()["items"]
    targets = [{name: each[name] for name in ("node_id", "pid", "process_key")} for each in listed]
    processes.end(ranks[0])
    id = service.submit("batches", kind="wall", duration=60, targets=targets)
    for rank in ranks[1:]:
        service.wait_for_samples(rank.pid)
    processes.end(ranks[1])
    members = service.http.get("/profiles", params={"batch_id": id}).json()["items"]
    gone, killed, whole = sorted(members, key=lambda member: member["process"]["labels"]["rank"])
    service.final(killed["profiling_id"])
    service.http.post(f"/batches/{id}/cancel")
    makeup = service.final(id, "batches")["makeup"]

    def text():
        return " ".join(service.http.get(f"/batches/{id}/result?format=text").text.split())

    assert (makeup["nodes"], makeup["commands"]) == (["alpha"], [listed[0]["command"]])
    assert marker in service.final(gone["profiling_id"])["process"]["command"]
    alone = service.capture(**next(each for each in targets if each["pid"] == ranks[0].pid))
    assert (alone["status"], alone["process"]["labels"]["rank"]) == ("failed", "0")
    assert f"Exited during the capture: rank 1 on alpha (pid {ranks[1].pid})." in text()
    assert f"No result from rank 0 on alpha (pid {ranks[0].pid})." in text()
    for complete, found in ((False, 1), (True, 0)):
        query = {"batch_id": id, "complete": complete}
        assert len(service.http.get("/batches", params=query).json()["items"]) == found

    service.http.put(f"/batches/{id}/pin")
    kept = service.final(whole["profiling_id"])
    assert (kept["batch_pinned"], kept["expires_at"]) == (True, None)
    service.http.delete(f"/profiles/{killed['profiling_id']}")
    assert f"(pid {ranks[0].pid})." in text() and "No result from 1 deleted member." in text()
    service.http.put(f"/profiles/{whole['profiling_id']}/pin")
    service.http.delete(f"/batches/{id}")
    (left,) = service.http.get("/profiles", params={"batch_id": id, "in_batch": False}).json()["items"]
    assert (left["profiling_id"], left["batch_id"]) == (whole["profiling_id"], None)
    service.http.delete(f"/profiles/{whole['profiling_id']}")


@pytest.mark.long
def test_rules_and_doctor_know_what_an_agent_refuses(own_service):
    service = own_service.start(worker=False, agent=False)
    service.start_agent("strict")
    captures = {"mem": 'kind = "memory"', "vars": 'kind = "stacks", locals = true', "fine": 'kind = "cpu"'}
    rules = "".join(
        f'[[rules]]\nname = "strict-{name}"\nselector = {{ nodes = ["strict"] }}\n'
        f'condition = {{ type = "alert" }}\ncapture = {{ {capture} }}\n'
        for name, capture in captures.items()
    )
    applied = service.cli("rules", "apply", "-", input=rules)
    said = " ".join(applied.stderr.split())
    assert applied.returncode == 0 and said.count("Rule ") == 2
    assert "Rule strict-mem: Memory profiles are off on node strict." in said and "--allow-locals" in said
    listed = service.http.get("/rules").json()["items"]
    assert {rule["name"] for rule in listed if rule["state"]["problem"]} == {"strict-mem", "strict-vars"}

    assert service.node("strict")["refusals"].keys() == {"memory", "locals"}
    assert "--allow-memory" in service.node("strict")["refusals"]["memory"]

    for needs, ok in (([], True), (["cpu", "native"], True), (["stacks", "locals"], False)):
        diagnosis = service.http.get("/doctor", params={"node_id": "strict", "needs": needs}).json()
        off = [check["name"] for check in diagnosis["checks"] if check["code"] == "kind_not_allowed"]
        assert (diagnosis["ok"], off) == (ok, ["memory", "locals"])
