import gzip
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from support.service import ADMIN_TOKEN
from support.waiting import wait_for

NO_SUCH_PID = 2**22 + 1
BY_NODE, BY_IP = {"node_id": "alpha"}, {"ip": "127.0.0.1"}
ROUTES = ("/worker/traceback", "/worker/cpu_profile", "/memory_profile")


@pytest.fixture
def busy(processes):
    return processes.target("compressing").pid


@pytest.fixture
def get(service):
    return lambda path, **params: service.http.get(service.url + path, params=params)


def record_of(service, reply):
    return service.http.get(f"/profiles/{reply.headers['x-profiling-id']}").json()


def functions_in(speedscope):
    assert speedscope["profiles"][0]["samples"]
    return {frame["name"] for frame in speedscope["shared"]["frames"]}


@pytest.mark.parametrize("node", [BY_NODE, BY_IP], ids=["by node", "by ip"])
@pytest.mark.parametrize("native", ["0", "1"])
def test_traceback(service, get, busy, node, native):
    # The target spends 1% of its time outside these libraries, so one dump may miss them.
    replies = [get("/worker/traceback", pid=busy, native=native, **node) for _ in range(3)]
    for reply in replies:
        assert (reply.status_code, reply.headers["content-type"].split(";")[0]) == (200, "text/plain")
        assert reply.text.startswith(f"Process {busy}: ")
        assert f"Thread {busy} (" in reply.text and "    squeeze (" in reply.text
        assert record_of(service, reply)["kind"] == "stacks"
    text = "".join(reply.text for reply in replies)
    assert ("libc" in text or "libz" in text) == (native == "1")


@pytest.mark.parametrize("node", [BY_NODE, pytest.param(BY_IP, marks=pytest.mark.long)])
def test_cpu_profile_in_each_format(get, busy, node):
    asked = {"pid": busy, "duration": 0.4, **node}
    graph = get("/worker/cpu_profile", **asked)
    assert graph.headers["content-type"] == "image/svg+xml"
    assert "<!DOCTYPE svg" in graph.text and "squeeze" in graph.text
    raw, native = (
        get("/worker/cpu_profile", format="raw", native=flag, **asked) for flag in ("false", "true")
    )
    speedscope = get("/worker/cpu_profile", format="speedscope", **asked)
    assert {reply.headers["content-type"].split(";")[0] for reply in (raw, speedscope)} == {"text/plain"}
    assert all(line.rpartition(" ")[2].isdigit() for line in raw.text.splitlines())
    assert ("squeeze" in raw.text, "libz" in raw.text, "libz" in native.text) == (True, False, True)
    assert "squeeze" in functions_in(json.loads(speedscope.text))


def test_idle_and_subprocesses(service, get, processes):
    parent = processes.target("family", "fork")
    asked = {"pid": parent.pid, "node_id": "alpha", "ip": "192.0.2.1", "unknown": "ignored"}
    alone, together = (get("/worker/traceback", subprocesses=flag, **asked).text for flag in ("0", "True"))
    assert (f"Process {parent.ready}" in alone, f"Process {parent.ready}" in together) == (False, True)
    reply = get("/worker/cpu_profile", format="raw", duration=0.5, idle=1, subprocesses=1, **asked)
    assert ("child" in reply.text, record_of(service, reply)["kind"]) == (True, "wall")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        pytest.param(BY_NODE, "flamegraph report", marks=pytest.mark.long),
        ({**BY_IP, "leaks": 1, "native": 1}, "flamegraph report (memory leaks)"),
        pytest.param(
            {**BY_NODE, "format": "table", "trace_python_allocators": 1}, "table report", marks=pytest.mark.ci
        ),
    ],
)
def test_memory_profile(service, get, busy, options, words):
    reply = get("/memory_profile", pid=busy, duration=0.3, **options)
    assert (reply.status_code, reply.headers["content-type"]) == (200, "text/html"), reply.text[:500]
    assert "memray" in reply.text and words in reply.text
    assert ("(memory leaks)" in reply.text) == ("leaks" in options)
    record = record_of(service, reply)
    assert [record[flag] for flag in ("leaks", "native", "trace_python_allocators")] == [
        flag in options for flag in ("leaks", "native", "trace_python_allocators")
    ]


@pytest.mark.parametrize("route", ROUTES)
def test_failures(service, get, route):
    def failure(reply):
        assert reply.headers["content-type"].startswith("text/plain") and reply.text.startswith(
            "Failed to execute"
        )
        return reply.status_code, reply.text

    unknown = "Failed to execute: no agent address found for node"
    assert failure(get(route, pid=1, node_id="nowhere")) == (404, f"{unknown} nowhere")
    assert failure(get(route, pid=1, ip="192.0.2.1")) == (404, f"{unknown} IP 192.0.2.1")
    reply = get(route, pid=NO_SUCH_PID, **BY_NODE)
    error = record_of(service, reply)["error"]
    assert failure(reply) == (404, f"Failed to execute: {error['detail']} {error['remedy']}")
    invalid = [{}, {"pid": "x"}] + [
        {"pid": 1, **more} for more in ({"duration": 601}, {"duration": 0}, {"format": "png"})
    ]
    for params in invalid[: 2 if "traceback" in route else None]:
        assert failure(get(route, **BY_NODE, **params))[0] == 422
    with service.http_as(None) as anonymous:
        assert failure(anonymous.get(service.url + route, params={"pid": 1}))[0] == 401


def test_a_client_that_disconnects_loses_nothing(service, processes):
    pid = processes.target("sleeper").pid
    with pytest.raises(httpx.ReadTimeout):
        service.http.get(
            f"{service.url}/worker/cpu_profile", params={"pid": pid, "duration": 1.5, "idle": 1}, timeout=0.7
        )

    def its_record():
        return next(
            (r for r in service.http.get("/profiles?tag=route=ray").json()["items"] if r["pid"] == pid), None
        )

    id = wait_for(its_record, "the record")["profiling_id"]
    assert service.final(id)["status"] == "finished"
    assert service.summary(id)["top"][0]["function"] == "nap"


def test_launch_check_and_get(get, busy):
    def status(id):
        body = get("/api/check_profiling_status", profiling_id=id).json()
        assert (set(body), body["error"]) == ({"result", "timestamp", "error"}, None)
        return body["result"]

    body = get("/api/launch_profiling", pid=busy, duration=1, **BY_NODE).json()
    id = body["result"]
    assert body == {
        "result": str(uuid.UUID(id)),
        "timestamp": pytest.approx(time.time(), abs=60),
        "error": None,
        "msg": "Profiling launched.",
        "data": {"profilingId": id},
    }
    assert status(id) == {"status": "pending"}
    wait_for(lambda: status(id) == {"status": "finished"}, "the profile")
    assert "squeeze" in functions_in(get("/api/get_profiling_info", profiling_id=id).json())

    failing = get("/api/launch_profiling", pid=NO_SUCH_PID, **BY_NODE).json()["result"]
    wait_for(lambda: status(failing)["status"] == "error", "the failure")
    assert str(NO_SUCH_PID) in status(failing)["error"]
    assert status("unknown")["status"] == "error"
    assert get("/api/get_profiling_info", profiling_id="unknown").status_code == 404


def test_launch_by_ip_waits(get, busy):
    body = get("/api/launch_profiling", pid=busy, duration=0.4, **BY_IP).json()
    assert (body["result"], body["msg"]) == (True, "Profiling success.")
    assert "squeeze" in functions_in(body["data"]["profilingInfo"])
    failed = get("/api/launch_profiling", pid=NO_SUCH_PID, **BY_IP).json()
    assert (failed["result"], str(NO_SUCH_PID) in failed["msg"]) == (False, True)


def test_pprof_takes_the_token_as_a_basic_password(service, busy):
    with service.http_as(None) as http:
        url = f"{service.url}/debug/pprof/profile"
        reply = http.get(url, params={"pid": busy, "seconds": 0.4}, auth=("", ADMIN_TOKEN))
        assert b"squeeze" in gzip.decompress(reply.content)
        assert record_of(service, reply)["status"] == "finished"
        for auth, status in [(None, 401), (("", "wrong"), 401), (("", ADMIN_TOKEN), 404)]:
            failed = http.get(url, params={"pid": NO_SUCH_PID}, auth=auth)
            assert (failed.status_code, failed.headers["x-go-pprof"]) == (status, "1")
            assert failed.headers["content-type"].startswith("text/plain")
            assert "basic" not in failed.headers.get("www-authenticate", "").lower()
        assert http.get("/nodes", auth=("", ADMIN_TOKEN)).status_code == 401


@pytest.mark.long
def test_waiting_requests_hold_no_thread(own_service):
    service = own_service.start(worker=False)
    api = psutil.Process(service.api.pid)
    with ThreadPoolExecutor(60) as pool:
        replies = [
            pool.submit(service.http.get, f"{service.url}/worker/traceback?pid={NO_SUCH_PID}")
            for _ in range(60)
        ]
        wait_for(
            lambda: len(service.http.get("/profiles?limit=100").json()["items"]) == 60, "all to be queued"
        )
        assert api.num_threads() < 20
        service.start_worker()
        assert {reply.result().status_code for reply in replies} == {404}
