"""Large merges and renders run in child processes, where they hold up nobody and can be stopped."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from support.problems import assert_problem
from support.processes import is_alive
from support.service import ADMIN_TOKEN, Service
from support.waiting import wait_for

pytestmark = pytest.mark.long

STACKS = {"sim-0": 0, "medium-0": 4000, "large-0": 25_000}


@pytest.fixture(scope="module")
def fleet():
    with Service() as service:
        service.start(agent=False)
        service.ids = {}
        for node_id, stacks in STACKS.items():
            service.start_simulated_agents(1, "--prefix", node_id[:-2], "--stacks", stacks)
            service.ids[node_id] = service.capture(node_id=node_id, pid=1, duration=0.1)["profiling_id"]
        yield service
        assert "Traceback" not in service.log("api")


@pytest.fixture(autouse=True)
def _no_children(fleet):
    """Idle ones are killed, which must harm no later request."""
    for child in children(fleet):
        child.kill()
    wait_for(lambda: not children(fleet), "the children to end")


def children(fleet):
    return [child for child in psutil.Process(fleet.api.pid).children() if is_alive(child.pid)]


def ask(fleet, path):
    client = socket.create_connection(("127.0.0.1", fleet.port))
    client.sendall(
        f"GET /api/v1{path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n\r\n".encode()
    )
    return client


def stop_children(fleet, count):
    """So that their work lasts for as long as the test needs."""
    wait_for(lambda: len(children(fleet)) == count, "the children to start", pause=0.001)
    found = children(fleet)
    for child in found:
        child.suspend()
    return found


def new_batch(fleet):
    targets = [{"node_id": node_id, "pid": 1} for node_id in (*STACKS, "nowhere")]
    return fleet.capture("batches", targets=targets, duration=0.1)["batch_id"]


def test_smaller_results_pass_large_ones_and_abandoned_renders_end(fleet):
    with ExitStack() as clients:
        for _ in range(6):
            clients.enter_context(ask(fleet, f"/profiles/{fleet.ids['large-0']}/result?format=html"))
        large = stop_children(fleet, 2)
        assert fleet.summary(fleet.ids["sim-0"])["top"][0]["function"] == "hot"
        assert children(fleet) == large
        assert fleet.summary(fleet.ids["medium-0"])["samples"] > STACKS["medium-0"]
        (medium,) = set(children(fleet)) - set(large)
    wait_for(lambda: children(fleet) == [medium], "the abandoned renders to end")
    assert fleet.summary(fleet.ids["large-0"])["samples"] > STACKS["large-0"]


def test_a_child_merges_compares_and_refuses(fleet):
    batch, large = new_batch(fleet), fleet.ids["large-0"]
    merged = fleet.summary(batch, "batches")
    members = fleet.http.get("/profiles", params={"batch_id": batch, "status": "finished"}).json()["items"]
    assert merged["samples"] == sum(fleet.summary(each["profiling_id"])["samples"] for each in members)
    assert [each["node_id"] for each in merged["missing"]] == ["nowhere"]
    assert fleet.http.get("/diff", params={"base": batch, "new": large}).json()["changes"]

    before = children(fleet)
    refused = fleet.http.get(f"/profiles/{large}/result", params={"thread": "no-such-thread"})
    small = fleet.http.get(f"/profiles/{fleet.ids['sim-0']}/result", params={"thread": "no-such-thread"})
    assert (refused.status_code, refused.json()["code"]) == (small.status_code, small.json()["code"])
    assert children(fleet) == before


def test_an_abandoned_merge_ends_and_can_be_asked_for_again(fleet):
    batch = new_batch(fleet)
    with ask(fleet, f"/batches/{batch}/result"):
        stop_children(fleet, 1)
    wait_for(lambda: not children(fleet), "the merge to end")
    assert fleet.summary(batch, "batches")["samples"] > sum(STACKS.values())


def test_a_child_that_is_killed_fails_only_its_request(fleet):
    large = fleet.ids["large-0"]
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(fleet.http.get, f"/profiles/{large}/result")
        stop_children(fleet, 1)[0].kill()
        assert_problem(reply.result(), 500, "internal_error", "out of memory")
    assert fleet.summary(large)["samples"]


def test_children_end_with_their_api(fleet):
    fleet.summary(fleet.ids["medium-0"])
    (child,) = stop_children(fleet, 1)
    fleet.api.send_signal(signal.SIGKILL)
    wait_for(lambda: not is_alive(child.pid), "the child to end")
    fleet.start_api()
