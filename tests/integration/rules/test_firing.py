import asyncio
import json
import subprocess
import uuid

import pytest

from fleetprof.common.errors import FleetprofError
from fleetprof.model.requests import ProfileRequest
from fleetprof.model.rules import RuleSpec
from fleetprof.store import keys
from fleetprof.store.connection import Database
from fleetprof.store.rules import RuleStore
from support.processes import script
from support.service import ADMIN_TOKEN, Service
from support.waiting import wait_for

QUICK = ("--rule-period", "0.25")
# Low enough for a process that spins on a crowded machine.
BUSY = {"type": "cpu", "above_cores": 0.02, "for": 0.5}


@pytest.fixture(scope="module")
def fleet():
    """With two APIs and two workers."""
    with Service() as service:
        service.start(*QUICK, agent=False)
        argv = [script("fleetprof-api"), "--redis-url", service.redis_url, "--port", "0", *QUICK]
        service.spawn("api", argv, env={"FLEETPROF_ADMIN_TOKEN": ADMIN_TOKEN})
        service.start_worker()
        service.start_agent("alpha")
        wait_for(lambda: len(service.http.get("/health").json()["apis"]) == 2, "the second API", 90)
        yield service
        assert "Traceback" not in service.log("api")


class RuleUnderTest:
    """A rule, and the processes that only it selects."""

    def __init__(self, fleet, processes):
        self.fleet, self.processes, self.name = fleet, processes, uuid.uuid4().hex

    def apply(self, condition, **more):
        rule = {"name": self.name, "selector": {"match": self.name}, "capture": {"kind": "stacks"}}
        with self.fleet.client() as client:
            return client.apply_rules([{**rule, "condition": condition, **more}], prune=True)

    def start(self, command=None):
        process = self.processes.target("restless", self.name, stdin=subprocess.PIPE)
        if command:
            process.stdin.write(f"{command}\n".encode())
        return process

    def state(self):
        return self.fleet.http.get(f"/rules/{self.name}").json()["state"]

    def problem(self):
        return (self.state()["problem"] or {}).get("code")

    def records(self, collection="profiles"):
        return self.fleet.http.get(f"/{collection}", params={"tag": f"rule={self.name}"}).json()["items"]

    def wait_for_checks(self, count):
        seen = {self.state()["checked_at"]}
        wait_for(lambda: seen.add(self.state()["checked_at"]) or len(seen) > count, "more checks")


@pytest.fixture
def rule(fleet, processes):
    return RuleUnderTest(fleet, processes)


def test_a_cpu_rule_catches_a_later_process_once_and_only_when_it_spins(fleet, rule):
    rule.apply(BUSY, capture={"duration": 0.5, "tags": {"team": "web"}})
    process = rule.start()
    wait_for(lambda: rule.state()["reading"] == 0, "an idle reading")
    idle_records = rule.records()
    process.stdin.write(b"spin\n")
    wait_for(lambda: rule.state()["last_firing"], "the firing")
    record = fleet.final(rule.state()["last_firing"]["profiling_id"])
    assert idle_records == []
    assert (record["pid"], record["submitted_by"]) == (process.pid, f"rule:{rule.name}")
    assert record["tags"] == {"team": "web", "rule": rule.name, "trigger": "cpu"}
    assert record["trigger"]["rule"] == rule.name
    assert 0.02 < record["trigger"]["reading"] < 1.2
    summary = fleet.summary(record["profiling_id"])
    assert summary["top"][0]["function"] == "spin_forever"
    reading = f"{record['trigger']['reading']:.2f}"[:3]
    assert summary["findings"][0]["detail"].startswith(f"Rule {rule.name} fired. The process used {reading}")
    rule.wait_for_checks(4)
    assert len(rule.records()) == 1
    assert f"fleetprof show {record['profiling_id']}" in fleet.cli("rules", "show", rule.name).stdout


@pytest.mark.ci
def test_the_cap_holds_across_changes_and_only_the_newest_stay(rule):
    rule.apply({**BUSY, "for": 0}, cooldown=0, max_per_hour=3, keep=2)
    rule.start("spin")
    wait_for(lambda: rule.problem() == "capped", "the cap")
    assert rule.apply({**BUSY, "for": 0}, cooldown=0.1, max_per_hour=3, keep=2).updated == [rule.name]
    wait_for(lambda: rule.problem() == "capped", "the cap again")
    assert rule.state()["fired_last_hour"] == 3
    wait_for(lambda: [record["status"] for record in rule.records()] == ["finished"] * 2, "the rotation")


def test_growth_fires_for_each_process_that_grows_and_waits_while_captures_are_off(fleet, rule):
    rule.apply({"type": "rss_growth", "by_bytes": "20MB"})
    *growing, _ = (rule.start() for _ in range(3))
    rule.wait_for_checks(2)
    fleet.http.put("/captures", json={"enabled": False})
    try:
        for process in growing:
            process.stdin.write(b"grow\n")
        wait_for(lambda: rule.problem() == "captures_disabled", "the refusal")
        assert rule.records() == []
    finally:
        fleet.http.put("/captures", json={"enabled": True})
    wait_for(lambda: len(rule.records()) == 2, "both captures")
    assert {record["pid"] for record in rule.records()} == {process.pid for process in growing}
    assert all(20e6 <= record["trigger"]["reading"] < 45e6 for record in rule.records())
    assert rule.state()["fired_last_hour"] == 2


def test_a_limit_rule_fires_or_says_that_there_is_no_limit(fleet, rule):
    rule.start()
    (listed,) = fleet.http.get("/processes", params={"match": rule.name}).json()["items"]
    rule.apply({"type": "memory_limit", "above_share": 1e-6})
    if listed["memory_limit_bytes"]:
        assert "of its limit" in wait_for(rule.records, "the capture")[0]["trigger"]["detail"]
    else:
        wait_for(lambda: rule.problem() == "no_memory_limit", "the problem")


def test_an_interval_waits_for_a_process_and_then_makes_a_batch_for_each_slot(fleet, rule):
    rule.apply({"type": "interval", "every": 1, "jitter": 0.3})
    wait_for(lambda: rule.state()["matching"] == 0, "a check")
    assert rule.records("batches") == []
    rule.start()
    wait_for(lambda: len(rule.records("batches")) >= 3, "three batches")
    first, second = fleet.http.get("/batches", params={"tag": f"rule={rule.name}"}).json()["items"][:-3:-1]
    finding = fleet.summary(fleet.final(second["batch_id"], "batches")["batch_id"], "batches")["findings"][0]
    assert finding["detail"] == f"Rule {rule.name} fired. It runs every 1 s, up to 300 ms late."
    assert (first["total"], first["trigger"]["type"]) == (1, "interval")


def test_a_capture_that_fails_shows_in_the_rule_and_in_health(fleet, rule):
    rule.start()
    rule.apply({"type": "interval", "every": "1h"}, capture={"kind": "memory"})
    assert rule.problem() == "kind_not_allowed"

    def detail():
        return fleet.http.get(f"/rules/{rule.name}").json()["state"]["problem"]["detail"]

    wait_for(lambda: "Its last capture failed." in detail(), "the failure")
    (problem,) = [p for p in fleet.http.get("/health").json()["problems"] if p["code"] == "rule_failing"]
    assert problem["detail"].startswith(f"Rule {rule.name}: Its last capture failed.")


@pytest.mark.parametrize("condition", [BUSY, {"type": "interval", "every": "1h"}], ids=["cpu", "interval"])
def test_only_one_of_many_concurrent_claims_wins_until_it_is_undone(own_service, condition):
    # No API runs, because a leader would take these claims for abandoned ones and submit them.
    own_service.start_redis()
    spec = RuleSpec(name="raced", selector={"match": "nothing"}, condition=condition)

    async def race():
        database = Database(own_service.redis_url)
        try:
            store = RuleStore(database)
            await store.put(spec, "admin", replace=True)
            (stored,) = await store.read()
            for _ in range(2):
                claims = await asyncio.gather(
                    *(store.claim(stored, "one", ProfileRequest(pid=1)) for _ in range(10))
                )
                (won,) = filter(None, claims)
                await store.end_claim(stored, won, None)
            await store.put(spec.model_copy(update={"enabled": False}), "admin", replace=True)
            assert await store.claim(stored, "one", ProfileRequest(pid=1)) is None
        finally:
            await database.close()

    asyncio.run(race())


@pytest.mark.parametrize("was_submitted", [False, True])
def test_a_firing_that_a_dead_api_had_claimed_is_captured_once(fleet, rule, was_submitted):
    target = rule.start()
    rule.apply({"type": "cpu", "above_cores": 9})
    request = ProfileRequest(kind="stacks", pid=target.pid, tags={"rule": rule.name}, trigger={"type": "cpu"})
    wait_for(lambda: rule.state()["checked_at"], "a check")

    async def claim_and_die():
        database = Database(fleet.redis_url)
        try:
            store = RuleStore(database)
            (stored,) = await store.read(rule.name)
            return await store.claim(stored, "one", request)
        finally:
            await database.close()

    claim = asyncio.run(claim_and_die())
    if was_submitted:
        # As if it had died after submitting too, before it could record the firing.
        wait_for(lambda: rule.state()["last_firing"], "the first submission")
        fleet.redis.hdel(keys.RULE + rule.name, "firing")
        fleet.redis.hset(
            keys.RULE + rule.name,
            mapping={"claim": claim.id, "request": request.model_dump_json(exclude_unset=True)},
        )
    firing = wait_for(lambda: rule.state()["last_firing"], "the firing")

    assert [record["profiling_id"] for record in rule.records()] == [firing["profiling_id"]]
    assert fleet.final(firing["profiling_id"])["status"] == "finished"


def test_rules_are_applied_listed_switched_and_deleted(fleet, tmp_path):
    def rule_text(name, labels):
        return (
            f'[[rules]]\nname="{name}"\nselector.labels={labels}\ncondition={{type="cpu", above_cores=9}}\n'
        )

    def put(*rules, **options):
        return fleet.http.put("/rules", json={"rules": rules, **options})

    put(prune=True)
    file = tmp_path / "rules.toml"
    file.write_text(rule_text("ml", '{team="ml"}') + rule_text("web", '{team="web"}'))
    assert json.loads(fleet.cli("rules", "apply", file, "--json").stdout)["created"] == ["ml", "web"]
    ml = {
        "name": "ml",
        "selector": {"labels": {"team": "ml"}},
        "condition": {"type": "cpu", "above_cores": 9},
    }
    assert put(ml, prune=True, dry_run=True).json() == {
        "created": [],
        "updated": [],
        "unchanged": ["ml"],
        "deleted": ["web"],
        "warnings": [],
    }
    too_long = put({**ml, "name": "new"}, {**ml, "capture": {"duration": "1h"}})
    assert "Rule ml: `capture.duration` should be at most 600 s" in too_long.json()["detail"]
    assert put(ml, ml).status_code == 422
    assert put(*({**ml, "name": f"r{n}"} for n in range(199))).json()["code"] == "too_large"
    assert fleet.http.post("/rules", json=ml).status_code == 201
    assert fleet.http.post("/rules", json={**ml, "keep": 1}).status_code == 422

    with fleet.http_as(fleet.new_token("ml-oncall", "profile", labels={"team": "ml"})) as limited:
        assert [(each["name"], each["state"]) for each in limited.get("/rules").json()["items"]] == [
            ("ml", None)
        ]
        assert limited.get("/rules/web").status_code == 404
        for method, path in (("PUT", ""), ("POST", ""), ("PATCH", "/ml"), ("DELETE", "/ml")):
            assert limited.request(method, f"/rules{path}", json={}).status_code == 403

    assert fleet.http.patch("/rules/web", json={"enabled": False}).json()["enabled"] is False
    listed = [line.split()[:2] for line in fleet.cli("rules").stdout.splitlines()]
    assert listed == [["RULE", "STATUS"], ["ml", "on"], ["web", "off"]]
    assert [fleet.http.delete("/rules/web").status_code for _ in range(2)] == [204, 404]
    audited = fleet.http.get("/audit", params={"subject": "web", "by": "admin"}).json()["items"]
    assert [entry["action"] for entry in audited] == ["delete_rule", "update_rule", "create_rule"]


def test_a_rule_from_a_newer_version_is_shown_but_not_run(fleet, rule):
    rule.apply(BUSY)
    spec = json.loads(fleet.redis.hget(keys.RULE + rule.name, "spec"))
    fleet.redis.hset(keys.RULE + rule.name, "spec", json.dumps({**spec, "condition": {"type": "gpu"}}))
    with fleet.client() as client:
        (shown,) = client.rules()
        assert (shown.description, shown.state.problem.code) == ("gpu", "unsupported_data")
        with pytest.raises(FleetprofError, match=r"condition\.cpu\.above_cores"):
            client.apply_rules([{**spec, "condition": {"type": "cpu"}}])
