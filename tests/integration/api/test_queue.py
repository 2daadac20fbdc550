"""The queue, with no worker to empty it."""

import pytest

from fleetprof.model.protocol import PROTOCOL
from support.problems import assert_problem
from support.service import AGENT_TOKEN, Service
from support.waiting import wait_for

LIMIT = 900
BATCH_QUEUE = "rq:queue:fleetprof-batch"


@pytest.fixture(scope="module")
def _api():
    with Service() as service:
        yield service.start("--max-queued", LIMIT, worker=False, agent=False)


@pytest.fixture
def api(_api):
    """An empty store with one node, which nothing ever calls."""
    _api.redis.flushall()
    with _api.http_as(AGENT_TOKEN) as agent:
        agent.put(
            "/nodes/idle", json={"protocol": PROTOCOL, "instance": "i", "secret": "s", "port": _api.port}
        ).raise_for_status()
    return _api


def queue_batch(api, size):
    id = api.submit("batches", targets=[{"pid": pid} for pid in range(1, size + 1)])
    wait_for(lambda: api.http.get(f"/batches/{id}").json()["total"] == size, "the members")
    return id


def test_the_queue_has_a_limit_and_cancelling_a_queued_capture_is_immediate(api):
    single, batch = api.submit(pid=1), queue_batch(api, LIMIT - 1)
    refused = api.http.post("/profiles", json={"pid": 1})
    assert_problem(refused, 429, "overloaded", f"limit is {LIMIT}")
    assert refused.headers["retry-after"]

    assert api.http.post(f"/profiles/{single}/cancel").json()["status"] == "cancelled"
    assert_problem(api.http.get(f"/profiles/{single}/result"), 409, "no_result", "cancelled")
    assert_problem(api.http.post("/batches", json={"targets": [{"pid": 1}, {"pid": 2}]}), 429, "overloaded")
    record = api.http.post(f"/batches/{batch}/cancel").json()
    assert (record["status"], record["has_result"]) == ("cancelled", False)
    assert record["counts"]["cancelled"] == LIMIT - 1
    assert api.redis.llen("rq:queue:fleetprof") == api.redis.llen(BATCH_QUEUE) == 0


def test_cancelling_removes_only_its_own_jobs_from_the_queue(api):
    batches = [queue_batch(api, 300) for _ in range(3)]
    queue = api.redis.lrange(BATCH_QUEUE, 0, -1)
    api.http.post(f"/profiles/{queue[400].decode()}/cancel")
    api.http.post(f"/batches/{batches[1]}/cancel")
    assert api.redis.lrange(BATCH_QUEUE, 0, -1) == queue[:300] + queue[600:]
    api.http.delete(f"/batches/{batches[2]}")
    assert api.redis.lrange(BATCH_QUEUE, 0, -1) == queue[:300]
