"""From an alert to a message. The tests share one service, because some of them wait for its backoff."""

import json
import socket
import subprocess
import uuid
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from standardwebhooks import Webhook

from fleetprof import RequestRefused
from fleetprof.model.alerts import MAX_ALERTS
from support.cli import call_cli
from support.processes import require_program
from support.receiver import SECRET_PATH, Receiver, Reply
from support.recording import Recorded, tell
from support.service import Service
from support.waiting import wait_for

FLAGS = ("--rule-period", "0.25", "--log-level", "debug")
BEGAN = (datetime.now(UTC) - timedelta(minutes=1)).isoformat()


@pytest.fixture(scope="module")
def fleet():
    with Service() as service:
        service.start(*FLAGS, agent=False).start_agent("alpha", "--allow-recording", "--label", "env=test")
        yield service
        assert "Traceback" not in service.log("api")
        assert SECRET_PATH not in service.log("api") and "whsec_" not in service.log("api")


class Case(Recorded):
    """A rule, an alert and a destination that all have one name."""

    def __init__(self, fleet, processes, client, receiver):
        super().__init__(fleet, processes)
        self.client, self.receiver = client, receiver

    def add_destination(self, **options):
        return self.client.add_destination(self.name, self.receiver.url, **options).secret

    def apply(self, map=None, **more):
        condition = {"type": "alert", "labels": {"alertname": self.name}, "map": map}
        rule = {"name": self.name, "selector": {"match": self.name}, "capture": {"kind": "stacks"}}
        self.client.apply_rules([{**rule, "condition": condition, **more}], prune=True)

    def alert(self, status="firing", began=BEGAN, **labels):
        labels = {"alertname": self.name, **labels}
        fingerprint = uuid.uuid5(uuid.NAMESPACE_OID, str(labels)).hex[:16]
        return {"status": status, "labels": labels, "startsAt": began, "fingerprint": fingerprint}

    def post(self, *alerts, http=None):
        reply = (http or self.service.http).post(
            "/hooks/alertmanager", json={"version": "4", "alerts": alerts}
        )
        receipt = reply.raise_for_status().json()
        wait_for(lambda: not self.service.redis.exists(f"fleetprof:rule_alerts:{self.name}"), "the leader")
        return {name: value for name, value in receipt.items() if value and name != "rules"}

    def rule_state(self):
        return self.service.http.get(f"/rules/{self.name}").json()["state"]

    def batches(self):
        return self.service.http.get("/batches", params={"tag": f"rule={self.name}"}).json()["items"]

    def problems(self, code):
        found = self.service.http.get("/health").json()["problems"]
        return [each["detail"] for each in found if each["code"] == code and self.name in each["detail"]]


@pytest.fixture
def case(fleet, processes):
    with fleet.client() as client, Receiver() as receiver:
        case = Case(fleet, processes, client, receiver)
        yield case
        for rule in client.rules():
            client.delete_rule(rule.name)
        for collection in ("recorders", "destinations"):
            fleet.http.delete(f"/{collection}/{case.name}")


def test_an_alert_captures_its_own_processes_once(case):
    one, _ = (case.start(env={"FLEETPROF_LABELS": f"shard={shard}"}) for shard in "ab")
    case.apply({"part": "shard"}, cooldown=0)

    assert case.post(case.alert("resolved", part="b")) == {"resolved": 1}
    assert case.post(case.alert(part="a"), case.alert(part="a")) == {"accepted": 1}
    assert case.post(case.alert(part="a")) == {"repeated": 1}
    [batch] = case.batches()
    case.service.final(batch["batch_id"], "batches")
    summary = case.service.summary(batch["batch_id"], "batches")
    assert [process["pid"] for process in summary["processes"]] == [one.pid]
    assert f"The alert {case.name} (part=a) began at" in summary["findings"][0]["detail"]

    assert case.post(case.alert(began=datetime.now(UTC).isoformat(), part="a")) == {"accepted": 1}
    assert len(case.batches()) == 2


def test_the_cooldown_and_the_cap_hold_in_a_storm(case):
    case.start()
    case.apply(max_per_hour=3)
    storm = [case.alert(instance=f"127.0.0.1:{port}") for port in range(1, 301)]
    assert case.post(*storm) == {"accepted": 300}
    assert (len(case.batches()), case.rule_state()["last_alert"]["outcome"]) == (1, "cooldown")

    case.apply(max_per_hour=3, cooldown=0)
    assert case.post(*storm) == {"accepted": 299, "repeated": 1}
    assert (len(case.batches()), case.rule_state()["last_alert"]["outcome"]) == (3, "capped")
    assert not case.problems("rule_failing")


def test_an_alert_with_an_exporters_pod_captures_its_node(case):
    case.start()
    case.apply()
    assert case.post(case.alert(pod="node-exporter-x2k4q", namespace="monitoring", instance="127.0.0.1:9100"))

    assert (len(case.batches()), case.rule_state()["last_alert"]["outcome"]) == (1, "captured")


@pytest.mark.ci
def test_the_most_alerts_fit_in_one_body(case):
    described = {"annotations": {"description": "It has been so for a while. " * 60}}
    alerts = [case.alert("resolved", number=str(number)) | described for number in range(MAX_ALERTS)]

    assert case.post(*alerts) == {"resolved": MAX_ALERTS}
    refused = case.service.http.post("/hooks/alertmanager", json={"alerts": alerts * 2})
    assert (refused.status_code, "max_alerts" in refused.text) == (413, True)


def test_a_messages_capture_outlives_the_rules_keep(case):
    case.start()
    case.add_destination()
    case.apply(cooldown=0, keep=1, notify=case.name)
    case.post(*(case.alert(instance=f"127.0.0.1:{port}") for port in (1, 2, 3)))
    case.receiver.wait(3)

    assert [request.json()["type"] for request in case.receiver.received] == ["capture.finished"] * 3
    ends = [datetime.fromisoformat(batch["expires_at"]) - datetime.now(UTC) for batch in case.batches()]
    assert sorted(round(each.total_seconds() / 86400) for each in ends) == [3, 3, 7]


def test_a_wrong_mapping_shows_until_it_clears_missed(case):
    case.start()
    assert case.post(case.alert(pod="web-1")) == {"unmatched": 1}
    assert case.problems("alert_unmatched") == [f"The alert {case.name} (pod=web-1) matched no rule."]
    assert call_cli(case.service, "rules", "alert", f"alertname={case.name}").returncode == 2

    case.apply()
    assert not case.problems("alert_unmatched")
    case.post(case.alert(pod="web-1"), case.alert(began=datetime.now(UTC).isoformat(), instance="alpha:9100"))
    [problem] = case.problems("rule_failing")
    assert "(pod=web-1) started no capture" in problem and "label k8s_pod=web-1" in problem
    assert len(case.batches()) == 1
    assert "started no capture" in call_cli(case.service, "rules", "show", case.name).stdout

    case.apply({})
    assert not case.problems("rule_failing")
    assert case.name in call_cli(case.service, "rules", "alert", f"alertname={case.name}", "pod=web-1").stdout
    wait_for(lambda: len(case.batches()) == 2, "the capture")


def test_a_limited_token_fires_only_the_rules_that_it_can_see(case):
    case.start()
    case.apply()
    for number, limits in enumerate([{"kinds": ["cpu"]}, {"labels": {"env": "prod"}}]):
        with case.service.http_as(case.service.new_token(f"alerts-{number}", "profile", **limits)) as http:
            assert case.post(case.alert(), http=http) == {"unmatched": 1}
    assert not case.batches()


@pytest.mark.ci
def test_a_recorded_process_answers_for_the_time_before_its_alert_and_for_its_death(case):
    secret = case.add_destination()
    case.add_recorder(notify=case.name)
    process = case.start()
    case.wait(process.pid, seconds=0.3)
    case.run_until_sampled(process, "later_work")
    case.apply(capture={"kind": "cpu", "duration": 0.2}, notify=case.name)
    case.post(case.alert())
    answer = case.receiver.wait().json()["data"]
    assert answer["headline"].startswith("burn (")

    tell(process, "crash")
    request = case.receiver.wait(2)
    answer = Webhook(secret).verify(request.body, request.headers)["data"]
    assert f"Pid {process.pid} exited with code 3" in answer["headline"]
    assert (answer["recorder"], answer["url"]) == (
        case.name,
        f"{case.service.url}/profiles/{answer['profiling_id']}",
    )


def test_a_failure_is_sent_and_a_slow_destination_delays_nothing(case):
    case.start()
    case.add_destination(format="slack")
    with Receiver() as slow:
        slow.answering.clear()
        case.client.add_destination("slow", slow.url)
        case.apply(capture={"kind": "memory"}, notify=[case.name, "slow"], cooldown=0)
        case.post(case.alert(text="<!channel>"), case.alert(text="again"))
        first, second = case.receiver.wait(1), case.receiver.wait(2)
        assert slow.wait().json()["type"] == "capture.failed"
        assert len(slow.received) == 1
        slow.answering.set()
        assert slow.wait(2).json()["data"]["error"]["code"] == "kind_not_allowed"

    assert "The capture has no result." in first.json()["text"] and "--allow-memory" in first.body.decode()
    assert second.time - first.time >= 1


@pytest.mark.ci
def test_retry_after_is_honoured_and_no_redirect_is_followed(case):
    case.start()
    case.add_destination()
    case.receiver.replies = [Reply(307, [("Location", "/elsewhere"), ("Retry-After", "3")])]
    case.apply(notify=case.name)
    case.post(case.alert())

    [problem] = wait_for(lambda: case.problems("delivery_failing"), "the problem")
    assert "HTTP 307. Redirects are not followed. 1 message will be sent again." in problem
    case.receiver.wait()
    first, second = case.receiver.received
    assert (second.path, second.headers["webhook-id"]) == (SECRET_PATH, first.headers["webhook-id"])
    assert second.time - first.time >= 3
    wait_for(lambda: not case.problems("delivery_failing"), "the problem to end")


def test_a_message_that_is_given_up_shows_in_health(case):
    case.start()
    case.add_destination()
    case.receiver.replies = [Reply(410)]
    case.apply(notify=case.name)
    case.post(case.alert())
    wait_for(lambda: case.problems("delivery_failing"), "the problem")

    assert case.client.test_destination(case.name).state.waiting == 0
    assert "A message was given up at" in case.problems("delivery_failing")[0]


def test_secrets_are_shown_once(case):
    def cli(*arguments, **options):
        return call_cli(case.service, "destinations", *arguments, **options)

    secret = cli("add", case.name, "-", input=f"{case.receiver.url}\n").stdout.strip()
    assert cli("add", case.name, case.receiver.url).returncode == 2
    assert cli("add", case.name, case.receiver.url, "--replace").stdout == ""
    case.receiver.replies = [Reply(404, body=b"no_service"), Reply(500, body=SECRET_PATH.encode())]
    failures = [cli("test", case.name).stderr for _ in range(2)]
    assert f"{case.receiver.host} answered HTTP 404, no_service." in failures[0]
    shown = [case.service.http.get(path).text for path in ("/destinations", "/audit", "/health")]
    shown += [
        *failures,
        cli().stdout,
        cli("add", "other", f"ftp://host{SECRET_PATH}", "--secret", secret).stderr,
    ]
    assert not [text for text in shown if SECRET_PATH in text or secret in text]

    assert cli("test", case.name).stdout == f"{case.receiver.host} took the message.\n"
    request = case.receiver.wait()
    assert Webhook(secret).verify(request.body, request.headers)["type"] == "destination.test"
    assert cli("delete", case.name).returncode == 0


def test_a_rule_never_names_a_missing_destination(case):
    with pytest.raises(RequestRefused, match=f"no destination is named {case.name}"):
        case.apply(notify=case.name)
    with pytest.raises(RequestRefused, match=f"no destination is named {case.name}"):
        case.add_recorder(notify=case.name)
    case.add_destination()
    case.apply(notify=case.name)
    with pytest.raises(RequestRefused, match=f"The rule {case.name} sends its answers"):
        case.client.delete_destination(case.name)


def start_alertmanager(case, folder):
    token = case.service.new_token("alertmanager", "profile")
    webhook = {
        "url": f"{case.service.url}/api/v1/hooks/alertmanager",
        "http_config": {"authorization": {"credentials": token}},
    }
    timing = {"group_wait": "0s", "group_interval": "1s", "repeat_interval": "1s"}
    config = {
        "route": {"receiver": "f", **timing},
        "receivers": [{"name": "f", "webhook_configs": [webhook]}],
    }
    (folder / "alertmanager.yml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = ["--storage.path=data", "--cluster.listen-address=", f"--web.listen-address={address}"]
    argv = [require_program("prometheus-alertmanager"), "--config.file=alertmanager.yml", *flags]
    case.processes.start(argv, cwd=folder, stderr=subprocess.DEVNULL)
    transport = httpx.HTTPTransport(retries=8)
    return httpx.Client(base_url=f"http://{address}", transport=transport, trust_env=False, timeout=30)


def test_alertmanagers_alert_ends_as_one_signed_message_through_a_dead_api_and_a_failing_receiver(
    case, tmp_path
):
    fleet, secret = case.service, case.add_destination()
    case.receiver.otherwise = Reply(503)
    target = case.processes.target("split", case.name)
    case.apply(capture={"kind": "cpu", "duration": 1}, notify=case.name, cooldown=0)

    with start_alertmanager(case, tmp_path) as alertmanager:
        labels = {"alertname": case.name, "instance": "alpha:9100"}
        wait_for(lambda: alertmanager.get("/-/ready").is_success, "Alertmanager")
        case.processes.favour(target.pid)
        alertmanager.post("/api/v2/alerts", json=[{"labels": labels}]).raise_for_status()
        wait_for(lambda: case.problems("delivery_failing"), "the first attempt")
        case.processes.end(target)
        fleet.api.kill()
        fleet.api.wait()
        case.receiver.otherwise = Reply()
        fleet.start_api(*FLAGS)
        request = case.receiver.wait()
        seen = fleet.redis.zrange(f"fleetprof:rule_captured_alerts:{case.name}", 0, -1, withscores=True)
        wait_for(
            lambda: (
                fleet.redis.zscore(f"fleetprof:rule_captured_alerts:{case.name}", seen[0][0]) > seen[0][1]
            ),
            "a repeat",
        )

    message = Webhook(secret).verify(request.body, request.headers)
    [batch] = case.batches()
    assert (message["type"], message["data"]["url"]) == (
        "capture.finished",
        f"{fleet.url}/batches/{batch['batch_id']}",
    )
    assert message["data"]["headline"].startswith(("seventy (", "thirty (")), message
    assert "seventy" in " ".join([message["data"]["headline"], *message["data"]["details"]])
    assert {each.headers["webhook-id"] for each in case.receiver.received} == {batch["batch_id"]}
    assert (case.receiver.received[0].status, len(case.receiver.accepted())) == (503, 1)
    assert [each.state.waiting for each in case.client.destinations() if each.name == case.name] == [0]
