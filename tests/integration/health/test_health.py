import json
import re
import signal
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fleetprof.store import keys
from support.service import AGENT_TOKEN
from support.waiting import wait_for

SERIES = ("loop_duration", "queue_wait", "heartbeat_delay", "event_loop_delay")
# docs/codes.md promises that health reports a part after this much silence.
SILENT_SECONDS = 12


def health(service, http=None):
    return (http or service.http).get("/health").raise_for_status().json()


def problems(service):
    return {problem["code"]: problem["detail"] for problem in health(service)["problems"]}


def backdate(service, seconds):
    """Makes the worker's and the agent's last reports, and the queued captures, exactly `seconds` old."""
    now, microseconds = service.redis.time()
    then = (now - seconds) * 10**6 + microseconds
    for key in (keys.NODE + "alpha", *service.redis.scan_iter(keys.VITALS + "worker:*")):
        service.redis.hset(key, "seen", then)
    for id in service.redis.zrange(keys.DEADLINES, 0, -1):
        timeout = float(service.redis.hget(keys.RECORD + id.decode(), "start_timeout"))
        service.redis.zadd(keys.DEADLINES, {id: then + timeout * 10**6})


def samples(text):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_every_part_reports_every_reading(service, processes):
    service.capture(kind="wall", duration=0.1, pid=processes.target("sleeper").pid)

    def complete():
        found = health(service)
        parts = [*found["apis"], *found["workers"], *found["agents"]]
        return len(parts) == 3 and all(part[name]["count"] for part in parts for name in SERIES) and found

    found = wait_for(complete, "every reading")
    assert found["status"] != "error"
    assert found["store"]["result_bytes"] > 0
    assert found["store"]["memory_bytes"] > 0
    (api,), (worker,), (agent,) = found["apis"], found["workers"], found["agents"]
    assert [part["pid"] for part in (api, worker, agent)] == [
        process.pid for process in (service.api, service.worker, service.agents["alpha"])
    ]
    for part in (api, worker, agent):
        assert part["started_at"] < part["last_loop_at"]
        assert part["uptime"] > 0 and part["loop_count"] > 0
        assert part["memory_bytes"] > 20 * 2**20
        for each in (*part["phases"].values(), *(part[name] for name in SERIES)):
            assert 0 <= each["min"] <= each["mean"] <= each["max"]
            assert len(each["recent"]) == each["count"] <= 100
    assert api["calls_in_flight"] >= 1 and api["asyncio_tasks"] > 1 and agent["asyncio_tasks"] > 1

    scraped = samples(service.http.get(f"{service.url}/metrics").text)
    assert scraped["fleetprof_healthy",] == 1
    for part in (api, worker, agent):
        assert scraped["fleetprof_parts", part["type"], "online"] == 1
        assert all(scraped["fleetprof_readings", part["type"], f"phase_{name}"] for name in part["phases"])


def test_the_manual_names_exactly_the_metrics(service):
    manual = (Path(__file__).parents[3] / "docs/monitoring.md").read_text()
    served = re.findall(r"(?m)^# TYPE (\w+)", service.http.get(f"{service.url}/metrics").text)
    assert set(re.findall(r"`(fleetprof_[a-z_]+)", manual)) == set(served)


def test_workers_are_listed_with_filters_and_fields(service):
    (worker,) = wait_for(lambda: service.http.get("/workers").json()["items"], "a worker")

    def listed(**params):
        return service.http.get("/workers", params=params)

    assert listed(fields="id,status", host="*", status="online").json()["items"] == [
        {"id": worker["id"], "status": "online"}
    ]
    for excluding in ({"host": "elsewhere*"}, {"status": "silent"}, {"id": "z*"}, {"cursor": worker["id"]}):
        assert listed(**excluding).json()["items"] == []
    assert listed(fields="colour").status_code == 422
    assert worker["id"] in service.cli("workers").stdout
    with service.client() as client:
        assert [each.pid for each in client.workers()] == [service.worker.pid]
        assert client.health().agents[0].id == "alpha"


def test_a_limited_token_learns_of_no_other_node(service):
    assert service.http.get(f"{service.url}/metrics", headers={"Authorization": ""}).status_code == 401
    token = service.new_token("health-ml", "read", labels={"team": "ml"})
    try:
        with service.http_as(token) as limited:
            found = health(service, limited)
            text = json.dumps(found) + limited.get("/workers").text
            assert "alpha" not in text
            assert f'"{health(service)["apis"][0]["host"]}"' not in text
            assert found["agent_counts"] == {"online": 0, "silent": 0, "stopped": 0}
            assert (
                samples(limited.get(f"{service.url}/metrics").text)["fleetprof_parts", "agent", "online"] == 0
            )
    finally:
        service.http.delete("/tokens/health-ml")


def test_only_a_nodes_own_agent_reports_for_it(service):
    body = {"instance": service.node("alpha")["instance"], "secret": "guess", "vitals": {}}
    with service.http_as(AGENT_TOKEN) as agent:
        assert agent.put("/nodes/alpha/vitals", json=body).json()["code"] == "node_conflict"
        too_many = {**body, "vitals": {"queue_wait": [0] * 101}}
        assert agent.put("/nodes/alpha/vitals", json=too_many).status_code == 422


@pytest.mark.long
def test_a_large_fleet_is_asked_to_report_less_often_and_its_unhealthy_agents_come_first(own_service):
    service = own_service.start(worker=False, agent=False)
    identity = {"instance": "i", "secret": "s"}
    with service.http_as(AGENT_TOKEN) as agent:
        for number in range(100):
            agent.put(f"/nodes/n{number}", json={**identity, "port": service.port}).raise_for_status()
        receipt = agent.put("/nodes/n77/vitals", json={**identity, "vitals": {"event_loop_delay": [2]}})
    assert receipt.json() == {"pause": 5}
    found = service.http.get("/health", params={"limit": 2}).json()
    assert [each["id"] for each in found["agents"]] == ["n77", "n0"]
    narrowed = service.http.get("/health", params={"node_id": "n1?"}).json()
    assert (len(narrowed["agents"]), narrowed["agent_counts"]["online"]) == (10, 100)
    assert "agent of node n77" in narrowed["problems"][-1]["detail"]


def test_health_reports_stalls_dead_parts_and_a_failing_store(own_service, processes):
    service = own_service.start("--watch-lag", "0.7", "--max-duration", "1", "--log-format", "json")
    target = processes.target("sleeper")
    wait_for(lambda: health(service)["status"] != "error", "a healthy service")

    stalled = (service.api, service.worker, service.agents["alpha"])
    for process in stalled:
        process.send_signal(signal.SIGSTOP)
    # The sleep is the stall under test, not a wait for something.
    time.sleep(1.7)
    for process in stalled:
        process.send_signal(signal.SIGCONT)

    def all_show_it():
        found = health(service)
        return all(
            (found[parts][0]["event_loop_delay"]["max"] or 0) > 1 for parts in ("apis", "workers", "agents")
        )

    wait_for(all_show_it, "the stall in each event-loop delay")
    assert "event_loop_stalled" in problems(service)
    own = wait_for(
        lambda: service.http.get("/profiles?tag=trigger=lag").json()["items"], "the API's own profile"
    )
    own = service.final(own[0]["profiling_id"])
    assert (own["status"], own["pid"], own["submitted_by"]) == ("finished", service.api.pid, "api:lag")
    logged = [json.loads(line) for line in service.log("api").splitlines()]
    assert own["profiling_id"] in [line.get("profiling_id") for line in logged]
    assert f"profiling_id={own['profiling_id']}" in service.log("alpha")

    for process in stalled[1:]:
        service.processes.end(process)
    for _ in range(3):
        service.submit(pid=target.pid)

    def silent_at_the_limit():
        backdate(service, SILENT_SECONDS)
        return {"no_worker", "agent_silent", "queue_growing"} <= problems(service).keys()

    wait_for(silent_at_the_limit, "health to report them")
    found = problems(service)
    assert "3 captures are waiting" in found["no_worker"]
    assert "node alpha" in found["agent_silent"]
    assert "from 0 to 3 captures" in found["queue_growing"]
    assert service.http.get("/workers").json()["warnings"][0]["code"] == "no_worker"
    printed = service.cli("health", "--verbose")
    assert printed.returncode == 1
    assert printed.stdout.startswith("Error: No worker is running")

    service.redis.config_set("maxmemory", 1)
    assert "The store is full" in problems(service)["store_nearly_full"]

    service.processes.end(service.redis_process)
    found = health(service)
    assert [problem["code"] for problem in found["problems"]] == ["store_unavailable"]
    assert (found["queue"], len(found["apis"])) == (None, 1)
    assert samples(service.http.get(f"{service.url}/metrics").text)["fleetprof_healthy",] == 0
    assert "Traceback" not in service.log("api")
