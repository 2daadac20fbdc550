import re
import uuid

import pytest

from fleetprof.model.protocol import PROTOCOL
from support.problems import assert_problem
from support.service import ADMIN_TOKEN, AGENT_TOKEN, Service
from support.waiting import wait_for

MAY = {
    "read": {"read", "profile", "admin"},
    "profile": {"profile", "admin"},
    "admin": {"admin"},
    "agent": {"agent"},
}
READ_TOKEN = "test-read-token"
OPEN = {("get", "/healthz"), ("get", "/readyz")}
# Written independently of the routes, so that a route with too weak a role fails this test.
ADMIN_ONLY = re.compile(
    r"\w+ /api/v1/(tokens|audit|captures)|delete /api/v1/nodes"
    r"|(?!get)\w+ /api/v1/(rules|recorders|destinations)"
)
CAPTURING = re.compile(
    r"(?!get)\w+ /api/v1/(profiles|batches|hooks)"
    r"|get /(worker/|memory_profile|api/launch_profiling|debug/|api/v1/doctor)"
)


@pytest.fixture(scope="module")
def fleet():
    """Node alpha has env=test, and node beta has env=prod."""
    with Service() as service:
        service.start("--read-token", READ_TOKEN).start_agent("beta", "--label", "env=prod")
        yield service


def role_needed(method, path):
    route = f"{method} {path}"
    if route.startswith("put /api/v1/nodes/"):
        return "agent"
    return "admin" if ADMIN_ONLY.match(route) else "profile" if CAPTURING.match(route) else "read"


def test_every_route_needs_its_role(fleet):
    tokens = {"admin": ADMIN_TOKEN, "agent": AGENT_TOKEN, "read": READ_TOKEN}
    tokens["profile"] = fleet.new_token("walk-profile", "profile")
    with fleet.http_as(None) as http:
        paths = http.get("/openapi.json").json()["paths"]
        routes = {(method, path) for path, operations in paths.items() for method in operations}
        assert len(routes) > 35
        for method, path in sorted(routes):
            url = fleet.url + re.sub(r"{\w+}", "unknown", path)
            if (method, path) in OPEN:
                assert http.request(method, url).is_success
                continue
            needed = role_needed(method, path)
            # Calling the sign-in route leaves a session cookie.
            http.cookies.clear()
            assert paths[path][method]["security"] == [{"token": [needed]}], (method, path)
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": ADMIN_TOKEN}):
                assert http.request(method, url, headers=headers, content=b"{").status_code == 401, (
                    method,
                    path,
                )
            for role, token in tokens.items():
                status = http.request(method, url, headers={"Authorization": f"Bearer {token}"}).status_code
                assert (status == 403) == (role not in MAY[needed]), (method, path, role, status)
                assert status != 401 and status < 500, (method, path, role, status)


def test_a_token_is_stored_hashed_and_can_be_revoked(fleet):
    token = fleet.new_token("ops", "read")
    stored = fleet.redis.hgetall("fleetprof:tokens") | fleet.redis.hgetall("fleetprof:token_names")
    assert token not in str(stored) + fleet.http.get("/tokens").text + fleet.http.get("/audit").text
    assert_problem(
        fleet.http.post("/tokens", json={"name": "ops", "role": "read"}), 422, "invalid_request", "already"
    )
    with fleet.http_as(token) as http:
        assert http.get("/service").json()["token"]["name"] == "ops"
        assert fleet.http.delete("/tokens/ops").status_code == 204
        assert_problem(http.get("/nodes"), 401, "unauthorized", "revoked")
    assert_problem(fleet.http.delete("/tokens/ops"), 404, "not_found")
    assert_problem(fleet.http.delete("/tokens/admin"), 422, "invalid_request", "FLEETPROF_ADMIN_TOKEN")
    limited_admin = {"name": "x", "role": "admin", "labels": {"env": "test"}}
    assert_problem(fleet.http.post("/tokens", json=limited_admin), 422, "invalid_request", "admin")


def test_a_limited_token_neither_captures_nor_reads_beyond_its_limits(fleet, processes):
    marker = uuid.uuid4().hex
    pid = processes.target("sleeper", marker).pid
    tags = {"run": marker}
    allowed = fleet.capture(kind="stacks", node_id="beta", pid=pid, tags=tags)["profiling_id"]
    elsewhere = fleet.capture(kind="stacks", node_id="alpha", pid=pid, tags=tags)["profiling_id"]
    other_kind = fleet.capture(kind="wall", duration=0.1, node_id="beta", pid=pid, tags=tags)["profiling_id"]
    both = [{"node_id": node, "pid": pid} for node in ("alpha", "beta")]
    mixed = fleet.capture("batches", kind="stacks", targets=both, tags=tags)["batch_id"]
    within = fleet.capture("batches", kind="stacks", targets=both[1:], tags=tags)["batch_id"]
    # Its member's error asks "Did you mean alpha?".
    fleet.capture("batches", kind="stacks", targets=[both[1], {"node_id": "alpah", "pid": 1}], tags=tags)

    with fleet.http_as(
        fleet.new_token("prod-dumps", "profile", labels={"env": "pr*"}, kinds=["stacks"])
    ) as http:

        def listed(path, field, **params):
            return [item[field] for item in http.get(path, params=params).json()["items"]]

        assert listed("/nodes", "node_id") == listed("/processes", "node_id", match=marker) == ["beta"]
        assert listed("/batches", "batch_id", tag=f"run={marker}") == [within]
        assert set(listed("/profiles", "node_id", tag=f"run={marker}")) == {"beta"}
        assert other_kind not in listed("/profiles", "profiling_id")
        assert (
            http.get(f"/profiles/{allowed}/result").is_success
            and http.get(f"/batches/{within}/result").is_success
        )
        for path in (f"/profiles/{elsewhere}", f"/profiles/{other_kind}", f"/batches/{mixed}"):
            for method, suffix in [
                ("GET", ""),
                ("GET", "/result"),
                ("POST", "/cancel"),
                ("PUT", "/pin"),
                ("DELETE", ""),
            ]:
                assert_problem(http.request(method, path + suffix), 403, "forbidden", "limited")
        assert_problem(http.get("/diff", params={"base": allowed, "new": elsewhere}), 403, "forbidden")
        assert (
            http.get(f"{fleet.url}/api/get_profiling_info", params={"profiling_id": elsewhere}).status_code
            == 403
        )
        assert_problem(http.get("/doctor", params={"node_id": "alpha"}), 404, "unknown_node")

        assert_problem(
            http.post("/profiles", json={"kind": "stacks", **both[0]}), 403, "forbidden", "env=pr*"
        )
        assert_problem(http.post("/profiles", json={"kind": "cpu", **both[1]}), 403, "forbidden", "stacks")
        for members, finished in [
            ({"selector": {"match": marker}}, 1),
            ({"targets": both}, 1),
            ({"targets": both[:1]}, 0),
        ]:
            id = http.post("/batches", json={"kind": "stacks", **members}).json()["batch_id"]
            assert http.get(f"/batches/{id}", params={"wait": 60}).json()["counts"]["finished"] == finished
            assert listed("/profiles", "node_id", batch_id=id, status="finished") == ["beta"] * finished


def test_a_process_cannot_label_itself_into_a_tokens_scope(fleet, processes):
    pid = processes.target("sleeper", env={"FLEETPROF_LABELS": "team=ml"}).pid
    record = fleet.capture(kind="stacks", node_id="alpha", pid=pid)
    assert record["process"]["labels"]["team"] == "ml"
    with fleet.http_as(fleet.new_token("ml", "read", labels={"team": "ml"})) as http:
        assert_problem(http.get(f"/profiles/{record['profiling_id']}"), 403, "forbidden")
        assert http.get("/processes").json()["items"] == []


def test_an_agent_token_cannot_take_over_a_live_node(fleet):
    before = fleet.node("alpha")
    assert "secret" not in before
    claim = {"instance": before["instance"], "secret": "guess", "host": "127.0.0.1", "port": before["port"]}
    for token in (AGENT_TOKEN, fleet.new_token("other-agents", "agent")):
        with fleet.http_as(token) as http:
            assert_problem(http.put("/nodes/alpha", json=claim), 409, "node_conflict")
            http.put("/nodes/alpha", json={**claim, "stopping": True})
    assert (fleet.node("alpha")["status"], fleet.http.get("/doctor?node_id=alpha").json()["ok"]) == (
        "online",
        True,
    )
    with fleet.http_as(fleet.new_token("test-agents", "agent", labels={"env": "test"})) as http:
        assert_problem(http.put("/nodes/gamma", json={**claim, "labels": {"env": "prod"}}), 403, "forbidden")


def test_with_several_nodes_a_request_must_name_one(fleet):
    assert_problem(fleet.http.post("/profiles", json={"pid": 1}), 422, "invalid_request", "alpha, beta")
    assert_problem(
        fleet.http.post("/profiles", json={"pid": 1, "ip": "127.0.0.1"}), 422, "invalid_request", "ambiguous"
    )
    ray = fleet.http.get(f"{fleet.url}/worker/traceback", params={"pid": 1, "ip": "127.0.0.1"})
    assert (ray.status_code, "ambiguous" in ray.text) == (422, True)
    first = fleet.http.get("/nodes", params={"limit": 1, "fields": "node_id"}).json()
    rest = fleet.http.get(
        "/nodes", params={"cursor": first["next_cursor"], "fields": "node_id,labels"}
    ).json()
    assert first["items"] + rest["items"] == [
        {"node_id": "alpha"},
        {"node_id": "beta", "labels": {"env": "prod"}},
    ]


def test_the_audit_log_keeps_entries_of_deleted_records(fleet):
    with fleet.http_as(fleet.new_token("audited", "profile")) as http:
        target = {"node_id": "beta", "pid": 2**22 + 7}
        id = http.post("/profiles", json={"kind": "gil", **target}).json()["profiling_id"]
        http.delete(f"/profiles/{id}")
        batch = http.post("/batches", json={"targets": [target]}).json()["batch_id"]
    fleet.final(batch, "batches")
    entries = fleet.http.get("/audit", params={"by": "audited"}).json()["items"][::-1]
    assert [(entry["action"], entry["kind"], entry["node_id"], entry["pid"]) for entry in entries] == [
        ("capture", "gil", "beta", 2**22 + 7),
        ("delete", None, None, None),
        ("batch", "cpu", None, None),
        ("capture", "cpu", "beta", 2**22 + 7),
    ]
    first = fleet.http.get("/audit", params={"limit": 2}).json()
    second = fleet.http.get("/audit", params={"limit": 2, "cursor": first["next_cursor"]}).json()
    assert first["items"] + second["items"] == entries[::-1]


def test_the_switch_turns_off_every_route_that_captures(fleet, processes):
    target = {"node_id": "alpha", "pid": processes.target("sleeper").pid}
    earlier = fleet.capture(kind="stacks", **target)["profiling_id"]

    def reported():
        return fleet.http.get(f"{fleet.url}/api/profiling_enabled").json()

    assert fleet.cli("captures", "off").stdout == "Captures are off.\n"
    assert reported() == {"result": True, "msg": "", "data": {"profilingEnabled": False}}
    assert_problem(
        fleet.http.post("/profiles", json=target), 403, "captures_disabled", "fleetprof captures on"
    )
    assert_problem(fleet.http.post("/batches", json={"targets": [target]}), 403, "captures_disabled")
    for path in (
        "worker/traceback",
        "worker/cpu_profile",
        "memory_profile",
        "api/launch_profiling",
        "debug/pprof/profile",
    ):
        reply = fleet.http.get(f"{fleet.url}/{path}", params=target)
        assert (reply.status_code, "fleetprof captures on" in reply.text) == (403, True)
    assert fleet.summary(earlier)["threads"]
    fleet.http.put("/captures", json={"enabled": True})
    assert reported()["data"]["profilingEnabled"]
    assert fleet.capture(kind="stacks", **target)["has_result"]


def test_a_late_heartbeat_does_not_undo_a_sign_off(fleet):
    heartbeat = {"protocol": PROTOCOL, "instance": uuid.uuid4().hex, "secret": "s" * 32, "port": fleet.port}
    with fleet.http_as(AGENT_TOKEN) as http:
        for stopping in (False, True, False):
            http.put("/nodes/leaving", json={**heartbeat, "stopping": stopping}).raise_for_status()
    assert fleet.node("leaving")["status"] == "stopped"
    assert fleet.http.delete("/nodes/leaving").status_code == 204


@pytest.mark.long
def test_a_killed_agent_can_come_back_at_once_and_a_stopped_one_can_be_forgotten(fleet):
    fleet.processes.end(fleet.agents["beta"])
    agent = fleet.start_agent("beta", "--label", "env=prod")
    assert "node_conflict" not in fleet.log("beta")
    agent.terminate()
    wait_for(lambda: fleet.node("beta")["status"] == "stopped", "it to sign off")
    assert fleet.http.delete("/nodes/beta").status_code == 204
    assert fleet.node("beta") is None
    fleet.start_agent("beta", "--label", "env=prod")
