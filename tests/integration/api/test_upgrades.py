"""A service whose parts have different protocol numbers."""

import json

import pytest

from fleetprof.model.health import Vitals
from fleetprof.model.protocol import PROTOCOL
from fleetprof.store import keys
from fleetprof.store.connection import connect
from fleetprof.store.worker_store import WorkerStore
from support.service import AGENT_TOKEN, Service
from support.waiting import wait_for


@pytest.fixture(scope="module")
def service():
    with Service() as own:
        yield own.start()


def upgrades_in_health(service):
    problems = service.http.get("/health").json()["problems"]
    return [problem for problem in problems if problem["code"] == "upgrade_needed"]


@pytest.fixture
def register(service):
    """Registers node `other`. Nothing may call its agent, so it has the API's own port."""

    def heartbeat(**fields):
        body = {"instance": "a", "secret": "s", "port": service.port, "recording": {}, **fields}
        with service.http_as(AGENT_TOKEN) as agent:
            return agent.put("/nodes/other", json=body)

    yield heartbeat
    service.http.delete("/nodes/other").raise_for_status()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"options": None}, "The agent of node other needs an upgrade: it has protocol 0"),
        ({"protocol": PROTOCOL + 1, "unknown": 1}, "The API needs an upgrade"),
    ],
)
def test_an_agent_of_another_protocol_is_named_and_gets_no_work(service, register, fields, words):
    assert register(**fields).status_code == 204

    refused = service.http.post("/profiles", json={"node_id": "other", "pid": 1})
    [listed] = service.http.get("/processes", params={"node_id": "other"}).json()["warnings"]
    [check] = service.http.get("/doctor", params={"node_id": "other"}).json()["checks"]
    selected = service.capture("batches", selector={"nodes": ["other"]})

    assert refused.status_code == 409
    for problem in (refused.json(), listed, check, selected["error"], *upgrades_in_health(service)[:1]):
        assert problem["code"] == "upgrade_needed" and problem["detail"].startswith(words)
    assert len(upgrades_in_health(service)) == 1
    assert service.node("other")["refusals"]["cpu"].startswith(words)


def test_only_the_member_on_an_older_agent_fails(service, register, processes):
    register()
    targets = [{"node_id": "other", "pid": 1}, {"node_id": "alpha", "pid": processes.target("sleeper").pid}]

    batch = service.capture("batches", kind="stacks", targets=targets)

    members = service.http.get("/profiles", params={"batch_id": batch["batch_id"]}).json()["items"]
    codes = {member["node_id"]: member["error"] and member["error"]["code"] for member in members}
    assert codes == {"alpha": None, "other": "upgrade_needed"}


def test_no_capture_is_accepted_while_an_older_worker_could_take_it(service, processes):
    body = {"kind": "stacks", "node_id": "alpha", "pid": processes.target("sleeper").pid}
    key = {"Idempotency-Key": "before-the-older-worker"}
    accepted = service.http.post("/profiles", json=body, headers=key).json()
    worker = WorkerStore(connect(service.redis_url), "older", 12)
    worker.report_vitals(Vitals())
    try:
        wait_for(lambda: service.http.post("/profiles", json=body).status_code == 409, "a refusal")
        refused = service.http.post("/batches", json={"selector": {"match": "x"}}).json()
        assert (refused["code"], refused["detail"][:33]) == (
            "upgrade_needed",
            "The worker older needs an upgrade",
        )
        assert [problem["severity"] for problem in upgrades_in_health(service)] == ["error"]
        again = service.http.post("/profiles", json=body, headers=key).json()
        assert again["profiling_id"] == accepted["profiling_id"]
    finally:
        service.redis.delete(f"{keys.VITALS}worker:older")
        wait_for(lambda: service.http.post("/profiles", json=body).is_success, "captures to be accepted")


def test_a_worker_fails_what_a_newer_api_accepted(service, register):
    register(protocol=PROTOCOL)
    id = service.submit(node_id="other", pid=1)
    spec = json.loads(service.redis.hget(keys.RECORD + id, "spec"))

    # The worker reads the record again for each retry.
    service.redis.hset(keys.RECORD + id, "spec", json.dumps({**spec, "protocol": PROTOCOL + 1}))

    error = service.final(id)["error"]
    assert (error["code"], error["detail"][:27]) == ("upgrade_needed", "The worker needs an upgrade")
