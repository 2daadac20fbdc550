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
    return processes.target(
        "secretive", marker, RANDOM, "--authkey", "c4nary", env={"FLEETPROF_LABELS": labels}
    )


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


def test_no_secret_reaches_a_format_a_listing_a_log_or_a_message(fleet, processes):
    recorded = Recorded(fleet, processes)
    target = start(processes, recorded.name)
    with Receiver() as slack, fleet.client() as client:
        client.add_destination("secrets", slack.url, format="slack")
        client.add_recorder(recorded.name, match=f"{recorded.name} {RANDOM}", notify=["secrets"])
        dump = fleet.capture(kind="stacks", pid=target.pid, locals=True)
        check_formats(fleet, dump)
        check_formats(fleet, fleet.capture("batches", kind="stacks", selector={"labels": {"deploy": RANDOM}}))
        missed = fleet.capture("batches", kind="stacks", selector={"match": "--authkey c4nary"})
        assert missed["error"]["code"] == "no_match"
        names = {thread["name"] for thread in fleet.summary(dump["profiling_id"])["threads"]}
        assert names >= {"MainThread", "poll token=***", "poll token=*** (2)"}

        recorded.wait(target.pid, seconds=0.2)
        assert_clean(str([missed, recorded.listed()]), "a listing")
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
