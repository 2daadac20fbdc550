import asyncio
import inspect
import json
import subprocess
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import fleetprof
from fleetprof import (
    AccessDenied,
    AsyncClient,
    Client,
    ProfilingFailed,
    RequestRefused,
    ServiceUnavailable,
    WaitTimeout,
)
from support.processes import clean_environment
from support.service import ADMIN_TOKEN
from support.serving import serving

NO_SUCH_PID = 2**22 + 1


@pytest.fixture
def client(service):
    with service.client() as connected:
        yield connected


@pytest.fixture
def no_settings(monkeypatch, tmp_path):
    for name in ("URL", "TOKEN"):
        monkeypatch.delenv(f"FLEETPROF_{name}", raising=False)
    monkeypatch.setenv("FLEETPROF_DATA_DIR", str(tmp_path))


def test_submit_wait_read_save_and_find_again(client, processes, tmp_path):
    job = client.submit("wall", pid=processes.target("sleeper").pid, duration=1, tags={"by": "client"})
    with pytest.raises(WaitTimeout):
        job.wait(timeout=0.01)
    assert job.wait(timeout=60).status == "finished"
    assert job.summary().top[0].function == "nap"
    assert job.save(tmp_path / "wall.SVG").read_text().startswith("<?xml")
    again = client.get(job.profiling_id.upper())
    assert again.record == job.record
    assert [
        record.profiling_id for record in client.profiles(tags={"by": "client"}, since=job.record.created_at)
    ] == [job.id]
    assert again.pin().record.pinned and not again.unpin().record.pinned
    again.delete()
    with pytest.raises(RequestRefused) as gone:
        job.refresh()
    assert gone.value.code == "not_found"


def test_each_failure_has_its_class_code_and_remedy(service, client, processes, tmp_path):
    done = client.submit("stacks", pid=processes.target("sleeper").pid)
    closed = service.client()
    closed.close()
    with service.client("wrong") as unauthorized:
        for action, kind, code in [
            (lambda: client.submit(pid=NO_SUCH_PID).summary(), ProfilingFailed, "no_such_process"),
            (lambda: client.submit(pid=1, node_id="nowhere"), RequestRefused, "unknown_node"),
            (lambda: client.submit(pid=1, duraton=5), RequestRefused, "invalid_request"),
            (lambda: client.submit(pid=1, duration=float("nan")), RequestRefused, "invalid_request"),
            (lambda: client.submit_batch(targets=[5]), RequestRefused, "invalid_request"),
            (lambda: client.dry_run(match="", nodes="*"), RequestRefused, "invalid_request"),
            (lambda: client.dry_run(match="x", nodes=[]), RequestRefused, "invalid_request"),
            (lambda: client.processes(match="caf\udce9"), RequestRefused, "invalid_request"),
            (lambda: client.profiles(tag="a=b"), RequestRefused, "invalid_request"),
            (lambda: done.summary(label="a=b"), RequestRefused, "invalid_request"),
            (lambda: client.submit_batch(match="x", dry_run=True), RequestRefused, "invalid_request"),
            (closed.nodes, RequestRefused, "invalid_request"),
            (lambda: client.submit_batch(), RequestRefused, "invalid_request"),
            (lambda: client.get("../tokens"), RequestRefused, "not_found"),
            (lambda: client.get(str(uuid.uuid4())), RequestRefused, "not_found"),
            (lambda: done.save(tmp_path / "x.png"), RequestRefused, "invalid_request"),
            (lambda: done.save(tmp_path / "none" / "x.txt"), RequestRefused, "invalid_request"),
            (
                lambda: list(client.submit_batch(match=uuid.uuid4().hex).as_completed()),
                ProfilingFailed,
                "no_match",
            ),
            (unauthorized.nodes, AccessDenied, "unauthorized"),
        ]:
            with pytest.raises(kind) as raised:
                action()
            assert (raised.value.code, bool(raised.value.remedy)) == (code, True)


def test_a_batch_gives_each_member_once_as_it_ends(client, processes):
    marker = uuid.uuid4().hex
    pid = processes.target("sleeper", marker).pid
    [process] = client.processes(match=marker, nodes="al*")
    assert [target.pid for target in client.dry_run(match=marker)] == [pid]
    batch = client.submit_batch("wall", duration=1.5, targets=[process, ("alpha", NO_SUCH_PID)])
    assert [(job.pid, job.status) for job in batch.as_completed(timeout=60)] == [
        (NO_SUCH_PID, "failed"),
        (pid, "finished"),
    ]
    assert [member.pid for member in client.get(batch.batch_id).summary().missing] == [NO_SUCH_PID]
    assert (batch.counts["failed"], batch.complete) == (1, False)
    assert [job.pid for job in batch.jobs()] == [pid, NO_SUCH_PID]
    assert client.diff(batch, batch.batch_id).verdict == "inconclusive"


@pytest.mark.ci
def test_a_script_does_not_select_itself(service, processes):
    marker = uuid.uuid4().hex
    pid = processes.target("sleeper", marker).pid
    code = "import fleetprof, sys; print([t.pid for t in fleetprof.Client().dry_run(match=sys.argv[1])])"
    printed = subprocess.check_output(
        [sys.executable, "-c", code, marker], env=clean_environment(**service.environment)
    )
    assert json.loads(printed) == [pid]


def test_the_async_client_does_the_same(service, processes, tmp_path):
    pids = [processes.target("sleeper").pid for _ in range(2)]

    async def use():
        async with service.async_client() as client:
            jobs = await asyncio.gather(*(client.submit("stacks", pid=pid) for pid in pids))
            summaries = await asyncio.gather(*(job.summary() for job in jobs))
            assert [summary.threads[0].pid for summary in summaries] == pids
            batch = await client.submit_batch("stacks", targets=[{"pid": pid} for pid in pids])
            assert {job.pid async for job in batch.as_completed()} == set(pids)
            assert "nap" in (await (await client.get(batch.batch_id)).save(tmp_path / "all.txt")).read_text()
            assert [node.node_id for node in await client.nodes()] == ["alpha"]
            with pytest.raises(ProfilingFailed):
                await (await client.submit(pid=NO_SUCH_PID)).wait()

    asyncio.run(use())


@pytest.mark.parametrize("name", ["Client", "Job", "Batch"])
def test_the_blocking_and_async_classes_have_the_same_methods(name):
    def methods(cls):
        found = inspect.getmembers(cls, inspect.isfunction)
        return {
            name: str(inspect.signature(f).parameters)
            for name, f in found
            if name[0] != "_" or name == "__init__"
        }

    assert methods(getattr(fleetprof, name)) == methods(getattr(fleetprof, f"Async{name}"))


def test_a_submit_whose_reply_is_lost_is_made_once(service):
    """A proxy forwards every request. It drops the first reply, and turns the second into a 502."""
    marker, tries = uuid.uuid4().hex, []

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            reply = service.http.post(
                "/profiles", content=body, headers={"Idempotency-Key": self.headers["Idempotency-Key"]}
            )
            tries.append(reply.json()["profiling_id"])
            if len(tries) > 1:
                self.send_response(502 if len(tries) == 2 else 202)
                self.end_headers()
                self.wfile.write(b"Bad gateway" if len(tries) == 2 else reply.content)

        def log_message(self, *_):
            pass

    with (
        serving(ThreadingHTTPServer(("127.0.0.1", 0), Proxy)) as proxy,
        Client(f"http://127.0.0.1:{proxy.server_port}", "token") as client,
    ):
        job = client.submit(pid=NO_SUCH_PID, tags={"run": marker})
    assert tries == [job.profiling_id] * 3
    assert len(service.http.get("/profiles", params={"tag": f"run={marker}"}).json()["items"]) == 1


def test_where_the_service_is_found(service, no_settings, tmp_path, monkeypatch):
    with pytest.raises(ServiceUnavailable, match="fleetprof up"):
        AsyncClient()
    (tmp_path / "client.json").write_text(json.dumps({"url": service.url, "token": ADMIN_TOKEN}), "utf-8-sig")
    for arguments in [(), (service.url + "/",)]:
        with Client(*arguments) as client:
            assert client.nodes()[0].node_id == "alpha"
    # The same service under another name, which the saved token must not be sent to.
    monkeypatch.setenv("FLEETPROF_URL", service.url.replace("127.0.0.1", "localhost"))
    with Client() as client, pytest.raises(AccessDenied, match="no token"):
        client.nodes()
    for url in ("localhost:8470", "http://host:port", "http://:secret@host"):
        with pytest.raises(RequestRefused) as refused:
            Client(url, "token")
        assert "secret" not in str(refused.value)


def test_importing_it_loads_no_server_library_and_starts_no_thread():
    code = (
        "import sys, threading; from fleetprof import *;"
        "heavy = {'grpc', 'google.protobuf', 'redis', 'rq', 'fastapi'};"
        "print(threading.active_count(), list(heavy & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1 []\n"


@pytest.mark.parametrize("tag_count", [1, 30])
def test_the_result_of_a_dump_also_brings_its_final_record(client, processes, tag_count):
    """In a header where it fits, and otherwise by a request of its own."""
    tags = {f"tag{number}": "é\x7f\n" * 50 for number in range(tag_count)}
    job = client.submit("stacks", pid=processes.target("sleeper").pid, tags=tags)

    assert b"nap (" in job.result("text")
    assert job.status == "finished"
    assert job.record == client.get(job.id).record


def test_the_result_of_a_failed_dump_raises_its_error(client):
    with pytest.raises(ProfilingFailed, match="no_such_process"):
        client.submit("stacks", pid=NO_SUCH_PID).result()
