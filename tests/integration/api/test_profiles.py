import gzip
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest

from support.problems import assert_problem
from support.processes import Processes
from support.samplers import wait_for_cpu_samples
from support.waiting import wait_for

NO_SUCH_PID = 2**22 + 1


@pytest.fixture(scope="module")
def split_record(service):
    with Processes() as processes:
        # With 1,000 samples, 8 points are five standard errors.
        pid = processes.target("split", favoured=True).pid
        return service.capture(pid=pid, duration=2.5, rate=400, tags={"release": "1.4"})


def test_a_submit_gives_an_id_at_once_and_the_result_later(service, processes):
    target = processes.target("split")
    reply = service.http.post("/profiles", json={"pid": target.pid, "duration": 600})
    record = reply.json()
    id = record["profiling_id"]
    assert (reply.status_code, uuid.UUID(id).version, record["status"]) == (202, 4, "queued")
    assert reply.headers["location"] == f"/api/v1/profiles/{id}"
    assert record["web_url"] == f"{service.url}/profiles/{id}"
    assert_problem(service.http.get(f"/profiles/{id}/result"), 409, "not_ready")

    wait_for_cpu_samples(target.pid)
    assert service.http.get(f"/profiles/{id}", params={"wait": 0.1}).json()["status"] == "running"
    assert service.http.post(f"/profiles/{id}/cancel").is_success
    record = service.final(id)
    assert (record["status"], record["has_result"]) == ("cancelled", True)
    summary = service.summary(id)
    assert summary["quality"]["partial"]
    assert summary["top"][0]["function"] in ("seventy", "thirty")


def test_the_record_says_what_was_profiled(split_record):
    record = split_record
    assert (record["status"], record["has_result"], record["error"]) == ("finished", True, None)
    assert (record["node_id"], record["submitted_by"], record["tags"]) == (
        "alpha",
        "admin",
        {"release": "1.4"},
    )
    assert "split.py" in record["process"]["command"]
    assert record["process"]["labels"]["env"] == "test"
    created, started, finished, expires = (
        datetime.fromisoformat(record[f"{name}_at"]) for name in ("created", "started", "finished", "expires")
    )
    assert created <= started <= finished - timedelta(seconds=2.4)
    assert (expires - finished, created.utcoffset()) == (timedelta(days=7), timedelta(0))


def test_a_70_30_split_reads_within_8_points(service, split_record):
    shares = {
        top["function"]: top["self_share"] for top in service.summary(split_record["profiling_id"])["top"]
    }
    assert shares["seventy"] == pytest.approx(0.7, abs=0.08)
    assert shares["thirty"] == pytest.approx(0.3, abs=0.08)


@pytest.mark.parametrize(
    ("format", "media_type", "start"),
    [
        ("summary", "application/json", b"{"),
        ("text", "text/plain", b"seventy ("),
        ("brief", "text/plain", b"seventy ("),
        ("markdown", "text/markdown", b""),
        ("speedscope", "application/json", b"{"),
        ("collapsed", "text/plain", b""),
        ("pprof", "application/octet-stream", b"\x1f\x8b"),
        ("svg", "image/svg+xml", b"<?xml"),
        ("html", "text/html", b"<!"),
    ],
)
def test_every_format_names_the_hot_function(service, split_record, format, media_type, start):
    reply = service.http.get(f"/profiles/{split_record['profiling_id']}/result", params={"format": format})
    assert reply.headers["content-type"].startswith(media_type)
    assert reply.headers["content-security-policy"].startswith("sandbox")
    assert reply.content.startswith(start)
    assert b"seventy" in (gzip.decompress(reply.content) if format == "pprof" else reply.content)


def test_a_result_can_be_narrowed(service, split_record):
    id = split_record["profiling_id"]
    focused = service.summary(id, focus="thirty", thread="MainThread")
    assert (focused["top"][0]["function"], focused["top"][0]["self_share"]) == ("thirty", 1)
    for params, word in [
        ({"focus": "nope"}, "nope"),
        ({"thread": "x"}, "MainThread"),
        ({"format": "png"}, "svg"),
    ]:
        assert_problem(
            service.http.get(f"/profiles/{id}/result", params=params), 422, "invalid_request", word
        )
    assert_problem(service.http.get(f"/profiles/{id}/result?format=memray"), 422, "invalid_request", "memory")


def test_a_final_record_is_not_changed_by_a_cancel(service, split_record):
    assert service.http.post(f"/profiles/{split_record['profiling_id']}/cancel").json() == split_record


def test_a_memory_profile_has_memrays_own_capture(service, processes):
    record = service.capture(
        kind="memory", pid=processes.target("leaker", "leak").pid, duration=0.5, leaks=True
    )
    assert record["paused_seconds"] > 0
    summary = service.summary(record["profiling_id"])
    assert (summary["unit"], summary["top"][0]["function"]) == ("bytes", "leak")
    assert service.http.get(f"/profiles/{record['profiling_id']}/result?format=memray").content


def test_a_wrong_pid_fails_with_its_code_and_a_remedy(service):
    record = service.capture(pid=NO_SUCH_PID)
    assert (record["status"], record["has_result"], record["error"]["code"]) == (
        "failed",
        False,
        "no_such_process",
    )
    assert record["error"]["remedy"]
    assert_problem(
        service.http.get(f"/profiles/{record['profiling_id']}/result"), 409, "no_result", "no_such_process"
    )


def test_a_process_key_finds_its_node_and_pid(service, processes):
    target = processes.target("sleeper")
    [listed] = service.http.get("/processes", params={"pid": target.pid}).json()["items"]
    record = service.capture(kind="stacks", process_key=listed["process_key"])
    assert (record["status"], record["node_id"], record["pid"]) == ("finished", "alpha", target.pid)


def test_deleting_stops_the_capture_and_wakes_its_long_poll(service, processes):
    target = processes.target("split")
    id = service.submit(pid=target.pid, duration=600)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(service.http.get, f"/profiles/{id}", params={"wait": 80})
        wait_for(lambda: service.is_sampling(target.pid), "sampling")
        assert service.http.delete(f"/profiles/{id}").status_code == 204
        assert_problem(waiting.result(), 404, "not_found")
    wait_for(lambda: not service.is_sampling(target.pid), "the sampler to stop")
    assert not list(service.redis.scan_iter(f"fleetprof:*{id}*"))


def test_an_idempotency_key_gives_one_capture_for_each_token(service):
    key, body = {"Idempotency-Key": uuid.uuid4().hex}, {"pid": NO_SUCH_PID, "tags": {"a": "1", "b": "2"}}
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: service.http.post("/profiles", json=body, headers=key), range(8)))
    [id] = {reply.json()["profiling_id"] for reply in replies}
    reordered = json.dumps({"tags": {"b": "2", "a": "1"}, "kind": "cpu", "pid": NO_SUCH_PID})
    assert service.http.post("/profiles", content=reordered, headers=key).json()["profiling_id"] == id
    assert_problem(service.http.post("/profiles", json={"pid": 1}, headers=key), 409, "idempotency_conflict")
    with service.http_as(service.new_token(f"other-{uuid.uuid4().hex}", "profile")) as other:
        assert other.post("/profiles", json=body, headers=key).json()["profiling_id"] != id
