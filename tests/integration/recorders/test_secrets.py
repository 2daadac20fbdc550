"""A canary is planted everywhere in a target, and looked for in all that leaves the node."""

import gzip
import uuid

import pytest

from fleetprof.model.formats import FORMATS
from fleetprof.profile.result import Result
from support.receiver import Receiver
from support.recording import Recorded

RANDOM = "q7Zp2LxV9mKd4RtY8wNc3HsB"


def assert_clean(data, where):
    data = data if isinstance(data, bytes) else data.encode()
    data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    for secret in (b"c4nary", RANDOM.encode()):
        at = data.find(secret)
        assert at < 0, (where, data[max(at - 80, 0) : at + 40])


def start(processes, marker):
    labels = f"db=db://bob:c4nary@host,api_token=c4nary,deploy={RANDOM}"
    flags = "--session", "nightly", "--authkey", "c4nary", "--password", "c4nary"
    return processes.target("secretive", marker, RANDOM, *flags, env={"FLEETPROF_LABELS": labels})


def check_formats(service, record):
    id = record.get("profiling_id") or record["batch_id"]
    path = f"/{'profiles' if 'profiling_id' in record else 'batches'}/{id}/result"
    assert record["status"] == "finished", record
    assert_clean(str(record), "the record")
    for name, format in FORMATS.items():
        if record["kind"] in format.kinds:
            content = service.http.get(path, params={"format": name}).raise_for_status().content
            if format.attachment:
                # memray writes the names of functions and files itself.
                content = content.replace(f"{RANDOM}_wait".encode(), b"").replace(
                    b"c4nary@example.com/a", b""
                )
            assert_clean(content, name)


def check_stored_results(service):
    """As they left the node, whatever the formats show of them."""
    values = [service.redis.get(key) for key in service.redis.scan_iter(_type="string")]
    results = [Result(value) for value in values if value and value.startswith(b"FPRF")]
    assert results
    for result in results:
        assert_clean(result.attachment("profile"), "a stored result")


def check_selectors(service, name, selector):
    """Only a token that can edit a rule or a recorder gets its selector as it was written."""
    rule = {"name": name, "selector": selector, "enabled": False, "condition": {"type": "stall"}}
    service.http.post("/rules", json=rule).raise_for_status()
    with service.http_as(service.new_token("secrets", "profile")) as http:
        for path in ("/rules", "/recorders", f"/rules/{name}", f"/recorders/{name}"):
            assert "c4nary" in service.http.get(path).text
            assert_clean(http.get(path).raise_for_status().content, path)
    service.http.delete(f"/rules/{name}").raise_for_status()


def test_no_secret_reaches_a_format_a_listing_a_log_or_a_message(fleet, processes):
    recorded = Recorded(fleet, processes)
    target = start(processes, recorded.name)
    with Receiver() as slack, fleet.client() as client:
        client.add_destination("secrets", slack.url, format="slack")
        match = f"{recorded.name} {RANDOM} --session nightly"
        client.add_recorder(recorded.name, match=match, labels={"api_token": "c4nary"}, notify=["secrets"])
        dump = fleet.capture(kind="stacks", pid=target.pid, locals=True)
        check_formats(fleet, dump)
        selector = {"match": match, "labels": {"deploy": RANDOM, "api_token": "c4nary"}}
        check_formats(fleet, fleet.capture("batches", kind="stacks", selector=selector))
        missed = fleet.capture("batches", kind="stacks", selector={"match": "--password c4nary"})
        assert missed["error"]["code"] == "no_match"
        assert "The mask hides a part of this selector" in missed["error"]["detail"]
        names = {thread["name"] for thread in fleet.summary(dump["profiling_id"])["threads"]}
        assert names >= {"MainThread", "poll token=***", "poll token=*** (2)"}

        recorded.wait(target.pid, seconds=0.2)
        assert_clean(str([missed, recorded.listed()]), "a listing")
        check_selectors(fleet, recorded.name, selector)
        target.kill()
        check_formats(fleet, recorded.last_words(target.pid)[0])
        assert_clean(slack.wait().body, "Slack")
    check_stored_results(fleet)
    assert_clean(fleet.http.get("/audit").raise_for_status().content, "the audit log")
    for part in ("api", "worker", "alpha"):
        assert_clean(fleet.log(part), part)


@pytest.mark.long
def test_no_secret_reaches_a_result_of_any_kind(own_service, processes):
    service = own_service.start(agent=False)
    service.start_agent("alpha", "--allow-memory", "--allow-locals", "--allow-source")
    pid = start(processes, uuid.uuid4().hex).pid
    for options in (
        {"kind": "heap"},
        {"kind": "stacks", "native": True, "locals": True},
        {"kind": "wall", "duration": 0.5, "subprocesses": True},
        {"kind": "wall", "duration": 0.5, "native": True},
        {"kind": "wall", "duration": 0.5, "tasks": True},
        {"kind": "memory", "duration": 1},
    ):
        check_formats(service, service.capture(pid=pid, **options))
    check_stored_results(service)
    assert_clean(service.log("alpha"), "the agent's log")
