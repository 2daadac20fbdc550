"""tests/fixtures/release-4a333dc.json is what that release stored, with its API's answers. Never rewrite it.

It has a census, dumps, profiles, batches, a queued capture, a token, a rule of each type, a recorder with a
death, and two destinations. The message about the death still waits for `oncall`.
"""

import json
import uuid
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import ANY

import pytest
from standardwebhooks import Webhook

from fleetprof.cli.local.data_folder import DataFolder
from fleetprof.client import config
from fleetprof.formats.catalog import RENDERERS
from support import stored_data
from support.problems import assert_problem
from support.receiver import Receiver
from support.service import Service
from support.stored_data import differences
from support.waiting import wait_for

FIXTURE = (Path(__file__).parents[2] / "fixtures/release-4a333dc.json").read_text()
RELEASE = json.loads(FIXTURE)
QUEUED_PID = "4194301"
# Sentences are composed when a result is read, and these have been reworded.
REWORDED = {
    " while it was in load_all": ". It was last seen in load_all",
    "Pid 25 is short of CPU": "The process is short of CPU",
    " in sleep, called from": " in asyncio.sleep, called from",
}


@pytest.fixture(scope="module")
def api():
    with Service() as service:
        yield service.start("--public-url", "https://fleetprof.example", worker=False, agent=False)
        assert "Traceback" not in service.log("api")


@pytest.fixture
def receiver(api):
    with Receiver() as started:
        yield started
        api.redis.flushall()


def reopen(api, receiver, replacements=()):
    """Loads the store, with its destinations at `receiver`, and returns the fixture as it was loaded."""
    text = FIXTURE.replace(RELEASE["receiver"], receiver.host)
    for old, new in dict(replacements).items():
        text = text.replace(old, new)
    release = json.loads(text)
    # Otherwise the API would forget the node, once the fixture is old enough.
    seen_now = ["ZADD", "fleetprof:nodes", now(api), "alpha"]
    stored_data.load(api.redis, [*release["commands"], seen_now])
    return release


def now(api):
    seconds, microseconds = api.redis.time()
    return seconds * 10**6 + microseconds


def corrected(summary):
    """An old summary, with the corrections that CHANGELOG.md describes."""
    text = json.dumps(summary)
    for old, new in REWORDED.items():
        text = text.replace(old, new)
    summary = json.loads(text)
    for finding in summary["findings"]:
        finding["evidence"].pop("starved_processes", None)
    for function in summary["top"]:
        # Line 22 calls asyncio's `run`, and is no longer the caller of the loop's own overhead below that.
        starts_loop = function["caller"] == {"function": "<module>", "file": "/srv/app/shop.py", "line": 22}
        if starts_loop and function["function"] != "run":
            function["caller"] = None
    return summary


def test_it_gives_the_answers_that_it_gave(api, receiver):
    receiver.answering.clear()
    answers = reopen(api, receiver)["answers"]
    # These describe the present, so only their names must stay.
    for rule in answers["/rules"]["items"]:
        rule["state"] |= dict.fromkeys(("checked_at", "fired_last_hour", "next_at", "problem"), ANY)
    answers["/recorders"]["items"][0]["state"]["problem"] = ANY

    changed = []
    for path, answer in answers.items():
        reply = api.http.get(path).raise_for_status()
        found = reply.text if isinstance(answer, str) else reply.json()
        changed += differences(found, corrected(answer) if path.endswith("/result") else answer, path)
    assert changed == []


def test_its_results_open_in_every_format_and_its_token_keeps_its_limits(api, receiver):
    results = [path for path in reopen(api, receiver)["answers"] if path.endswith("/result")]
    assert len(results) == 7
    with api.http_as(RELEASE["token"]) as http:
        for path in results:
            for format in RENDERERS:
                assert http.get(path, params={"format": format}).is_success, (path, format)
        assert_problem(http.post("/profiles", json={"kind": "gil", "pid": 1}), 403, "forbidden")


def test_its_waiting_message_is_sent_whole_and_signed(api, receiver):
    reopen(api, receiver)
    request = receiver.wait()
    message = Webhook(RELEASE["webhook_secret"]).verify(request.body, request.headers)
    assert list(differences(message, RELEASE["message"])) == []


def test_applying_its_rules_and_recorders_again_changes_nothing(api, receiver):
    answers = reopen(api, receiver)["answers"]
    names = sorted(rule["name"] for rule in RELEASE["rules"])
    assert api.http.put("/rules", json={"rules": RELEASE["rules"]}).json()["unchanged"] == names
    for collection in ("rules", "recorders"):
        stored = {item["name"]: item["updated_at"] for item in answers[f"/{collection}"]["items"]}
        for spec in RELEASE[collection]:
            created = api.http.post(f"/{collection}", json=spec).raise_for_status().json()
            assert created["updated_at"] == stored[spec["name"]]


def test_its_rules_recorders_and_destinations_can_be_edited_and_deleted(api, receiver):
    answers, http = reopen(api, receiver)["answers"], api.http
    for rule in answers["/rules"]["items"]:
        switch = {"enabled": not rule["enabled"]}
        switched = http.patch(f"/rules/{rule['name']}", json=switch).raise_for_status().json()
        kept = {"updated_at": ANY, "state": {"last_firing": rule["state"]["last_firing"]}}
        assert list(differences(switched, rule | switch | kept)) == []
    for collection in ("rules", "recorders"):
        for spec in RELEASE[collection]:
            path = f"/{collection}/{spec['name']}"
            http.put(path, json=spec | {"keep": 77}).raise_for_status()
            assert http.get(path).json()["keep"] == 77

    http.patch("/destinations/oncall", json={"url": f"{receiver.url}/moved"}).raise_for_status()
    http.post("/destinations/oncall/test").raise_for_status()
    request = next(request for request in receiver.accepted() if request.json()["type"] == "destination.test")
    assert request.path.endswith("/moved")
    Webhook(RELEASE["webhook_secret"]).verify(request.body, request.headers)
    assert http.delete("/destinations/oncall").is_client_error, "a recorder still uses it"

    for collection in ("/rules", "/recorders", "/destinations"):
        for item in answers[collection]["items"]:
            http.delete(f"{collection}/{item['name']}").raise_for_status()
        assert http.get(collection).json()["items"] == []


def test_its_queued_capture_its_alert_rule_and_its_recorder_still_work(api, receiver, processes):
    # The agent sees every process of the machine, so the selectors get names that only ours have.
    names = {name: f"{name}-{uuid.uuid4().hex[:8]}" for name in ("shop.py", "export.py", "report.py")}
    shop = processes.target("task_waits", names["shop.py"], env={"FLEETPROF_LABELS": "app=shop"})
    export = processes.target("sleeper", names["export.py"])
    reopen(api, receiver, {**names, QUEUED_PID: str(shop.pid)})
    # The agent refuses a process that is younger than the request, since its pid must have been reused.
    api.redis.hset(f"fleetprof:record:{RELEASE['queued']}", "created", now(api))

    agent = api.start_agent("alpha", "--allow-recording", "--label", "env=test", wait=False)
    with ExitStack() as cleanup:
        cleanup.callback(api.processes.end, agent)
        wait_for(lambda: api.node("alpha")["status"] == "online", "the agent", 90)
        cleanup.callback(api.processes.end, api.start_worker())

        (alert,) = RELEASE["alert"]["alerts"]
        receipt = api.http.post(
            "/hooks/alertmanager", json={"alerts": [alert, alert | {"fingerprint": "f2"}]}
        )
        assert (receipt.json()["repeated"], receipt.json()["accepted"]) == (1, 1)

        assert api.final(RELEASE["queued"])["status"] == "finished"
        summary = api.summary(RELEASE["queued"])
        assert summary["quality"]["subject"] == "tasks"
        # On a busy machine the agent may lower the rate, and then says which one it was asked for.
        assert summary["quality"]["rate"] > 36 or "not 37 Hz" in str(summary["warnings"])

        def recorded_seconds():
            return api.http.get("/processes", params={"pid": export.pid}).json()["items"][0][
                "recorded_seconds"
            ]

        wait_for(recorded_seconds, "a recording", 60, pause=0.2)
        export.kill()
        receiver.wait(3)

    (batch,) = api.http.get("/batches?tag=rule=slow-shop&limit=1").json()["items"]
    assert (batch["status"], batch["tasks"]) == ("finished", True)
    sent = {request.headers.get("webhook-id"): request for request in receiver.accepted()}
    (death,) = api.http.get("/profiles?tag=recorder=exports&limit=1").json()["items"]
    assert death["pid"] == export.pid
    assert " in nap " in sent[death["profiling_id"]].json()["data"]["headline"]
    (in_chat,) = (request for request in receiver.accepted() if request.path.endswith("/chat"))
    assert batch["batch_id"] in in_chat.body.decode()


def test_its_data_folder_keeps_its_tokens_and_its_port(tmp_path, monkeypatch):
    for name, text in RELEASE["data_folder"].items():
        (tmp_path / name).write_text(text)
    for name in ("URL", "TOKEN", "ADMIN_TOKEN", "AGENT_TOKEN"):
        monkeypatch.delenv(f"FLEETPROF_{name}", raising=False)
    monkeypatch.setenv("FLEETPROF_DATA_DIR", str(tmp_path))
    saved = json.loads(RELEASE["data_folder"]["client.json"])
    address = config.find_address(None, None, None)
    assert (address.url, address.token) == (saved["url"], saved["token"])
    with ExitStack() as cleanup:
        folder = DataFolder(tmp_path, cleanup)
    assert (folder.admin_token, folder.agent_token) == (saved["token"], saved["agent_token"])
    assert folder.last_port == 8470
