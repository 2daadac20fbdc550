"""tests/fixtures/format-N.json is a store of format N, with its API's answers. Never rewrite one."""

import json
import subprocess
from pathlib import Path

import pytest

from fleetprof.formats.catalog import RENDERERS
from support import stored_data
from support.problems import assert_problem
from support.processes import clean_environment, script
from support.service import Service
from support.waiting import wait_for

FORMAT_1 = json.loads((Path(__file__).parents[2] / "fixtures/format-1.json").read_text())


@pytest.fixture(scope="module")
def _api():
    with Service() as service:
        yield service.start("--public-url", "https://fleetprof.example", worker=False, agent=False)


@pytest.fixture
def reopened(_api):
    stored_data.load(_api.redis, FORMAT_1["commands"])
    return _api


@pytest.mark.parametrize("path", FORMAT_1["answers"])
def test_format_1_gives_the_answers_that_it_gave(reopened, path):
    found = reopened.http.get(path).json()
    assert list(stored_data.differences(found, FORMAT_1["answers"][path])) == []


def test_its_results_open_in_every_format_and_its_token_works(reopened):
    results = [path for path in FORMAT_1["answers"] if path.endswith("/result")]
    assert len(results) >= 6
    with reopened.http_as(FORMAT_1["token"]) as http:
        for path in results:
            for format in RENDERERS:
                assert http.get(path, params={"format": format}).is_success, (path, format)


@pytest.mark.ci
def test_a_capture_that_it_left_queued_still_runs(reopened):
    agent = reopened.start_agent("alpha", wait=False)
    # The fixture's own registration of the node is so old that the API may have forgotten it.
    wait_for(lambda: (reopened.node("alpha") or {}).get("status") == "online", "the agent", 90)
    worker = reopened.start_worker()
    try:
        # No process can have its pid, and only the agent can report that.
        assert reopened.final(FORMAT_1["queued"])["error"]["code"] == "no_such_process"
    finally:
        for process in (agent, worker):
            reopened.processes.end(process)


@pytest.mark.ci
def test_newer_data_is_refused_clearly_and_left_alone(reopened):
    service = reopened
    newer_record, newer_result = (
        r["profiling_id"] for r in service.http.get("/profiles?status=finished&limit=2").json()["items"]
    )
    service.redis.hset(f"fleetprof:record:{newer_record}", mapping={"format": 9, "spec": "of another shape"})
    service.redis.setrange(f"fleetprof:result:{newer_result}", 4, b"\x09")
    for path in (f"/profiles/{newer_record}", f"/profiles/{newer_result}/result", "/profiles"):
        assert_problem(service.http.get(path), 409, "unsupported_data", "format 9", "Upgrade")

    service.redis.set("fleetprof:format", 2)
    assert_problem(service.http.get(f"{service.url}/readyz"), 503, "store_unavailable", "format 2")
    assert_problem(
        service.http.post("/batches", json={"selector": {"match": "x"}}), 409, "unsupported_data", "Upgrade"
    )
    for program, *flags in (["fleetprof-api", "--port", "0"], ["fleetprof-worker"]):
        argv = [script(program), "--redis-url", service.redis_url, *flags]
        done = subprocess.run(argv, env=clean_environment(), capture_output=True, text=True, timeout=60)
        assert (done.returncode, "format 2" in done.stderr) == (2, True)
    assert service.redis.hget(f"fleetprof:record:{newer_record}", "spec") == b"of another shape"
