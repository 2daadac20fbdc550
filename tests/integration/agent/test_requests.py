"""Each sample's request, on real servers and job workers that time themselves."""

import itertools
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from subprocess import PIPE

import pytest

from fleetprof_workers.probe.cpython.requests.finder import RequestFinder
from fleetprof_workers.probe.samplers.builtin.reader.task_labels import TaskLabels
from fleetprof_workers.probe.samplers.builtin.reader.waits import WaitReader
from support.inspected import inspect_process, inspected
from support.pythons import ALL, python_of
from support.redis_servers import RedisServer
from support.routed import QUEUES, SECRET, TRACE_ID, Routed, attribution, route_of
from support.waiting import wait_for

ROUTES = {"GET /orders/{order_id}", "GET /users/{name}", "GET /ping"}
JOBS = {"routed.orders", "routed.users", "routed.ping"}
# By target: its requests' names, and whether they wait as tasks.
EXPECTED = {
    "sync-django": (ROUTES, False),
    "gthread-flask": (ROUTES, False),
    "gevent-flask": (ROUTES, True),
    "gthread-plain": ({"GET /orders/{id}", "GET /users/{id}", "GET /ping"}, False),
    "uvicorn-fastapi": (ROUTES, True),
    "uvicorn-django": (ROUTES, False),
    "aiohttp": (ROUTES, True),
    "celery": (JOBS, False),
    "rq": (JOBS, False),
    "dramatiq": (JOBS, False),
    "grpc": ({f"grpc.<locals>.Shop.{name}" for name in ("orders", "users", "ping")}, False),
}
_QUICK = ("sync-django", "uvicorn-fastapi", "celery")
TARGETS = [name if name in _QUICK else pytest.param(name, marks=pytest.mark.ci) for name in EXPECTED]


@pytest.fixture
def start(processes, tmp_path):
    def started(name, python=sys.executable):
        url = RedisServer(processes, tmp_path / "redis").url if name in QUEUES else ""
        return stack.enter_context(closing(Routed(processes, name, tmp_path, url, python)))

    with ExitStack() as stack:
        yield started


def check_samples(agent, site, names, *, tasks):
    """Captures until every request has been seen."""
    counts, seen, deadline = Counter(), set(), time.monotonic() + 60
    while not (names <= seen and counts.total() >= 30) and time.monotonic() < deadline:
        captured = agent.capture("wall", site.pid, 0.7, tasks=tasks)
        counts += attribution(captured.profile)
        seen |= {each.name for each in captured.summary.requests}
        assert SECRET.encode() not in captured.result.attachment("profile")

    # A request that is not yet routed, and whose route has not been seen, has its path's shape.
    # Between Starlette's two routers, it has the name of its mount.
    seen.discard("GET /users/{path}")
    assert {name for name in seen if name in names or "{id}" not in name} == names
    assert counts["wrong"] == 0
    assert counts["right"] > counts["none"]


@pytest.mark.parametrize("name", TARGETS)
def test_samples_have_their_own_request_and_no_real_value(agent, start, name):
    site, (names, has_tasks) = start(name), EXPECTED[name]
    with site.load(3 if "GET /ping" in names else 0):
        check_samples(agent, site, names, tasks=False)
        if has_tasks:
            check_samples(agent, site, names, tasks=True)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "version"),
    [
        pytest.param(name, version, marks=pytest.mark.ci if version in ("3.10", "3.14") else ())
        # The oldest Python that each supports.
        for name, oldest in (
            ("sync-django", "3.10"),
            ("gthread-flask", "3.10"),
            ("uvicorn-starlette", "3.11"),
        )
        for version in ALL[ALL.index(oldest) :]
    ],
)
def test_every_python_s_frameworks_are_read(agent, start, name, version):
    site = start(name, python_of(version))
    with site.load():
        check_samples(agent, site, ROUTES, tasks=False)
        if name == "uvicorn-starlette":
            check_samples(agent, site, ROUTES, tasks=True)


@pytest.mark.ci
def test_a_declarative_view_is_named_with_its_repeated_query(agent, start):
    site, deadline = start("sync-rest"), time.monotonic() + 60
    with site.load(2, paths=["/orders/"]):
        while "repeated_statement" not in (captured := agent.capture("cpu", site.pid, 4)).findings:
            assert time.monotonic() < deadline, captured.profile.processes[0].repeated_statements
    first, evidence = captured.summary.requests[0], captured.findings["repeated_statement"].evidence

    assert (first.name, first.view.rpartition(".")[2]) == ("GET /orders/", "Orders")
    assert 'FROM "django_content_type"' in evidence["statement"]
    assert evidence["function"].startswith("ListSerializer.to_representation")


def test_a_rare_slow_request_is_told_from_the_usual_ones(agent, start):
    site, deadline = start("gthread-plain"), time.monotonic() + 60
    with site.load(2, paths=["/ping/1"] * 15 + ["/ping/audited"]):
        while "slow_requests" not in (captured := agent.capture("wall", site.pid, 2)).findings:
            assert time.monotonic() < deadline, captured.summary.requests
    slow = captured.summary.requests[0].slow

    assert slow.spends_in[0].frame.function == "audit"
    assert slow.others_spend_in[0].frame.function == "work"
    assert slow.longest_seconds > 0.3


@pytest.mark.long
@pytest.mark.alone
@pytest.mark.parametrize(
    "name", ["sync-django", "gthread-flask", "gevent-flask", "uvicorn-fastapi", "celery"]
)
def test_shares_agree_with_the_application_s_clock(agent, start, name):
    site, (names, has_tasks) = start(name), EXPECTED[name]
    with site.load(3 if "GET /ping" in names else 0):
        since = time.monotonic()
        # Tasks are sampled at a tenth of the rate of threads.
        captured = agent.capture("wall", site.pid, 60 if has_tasks else 20, tasks=has_tasks)
        own = site.own_shares(since)

    shares = {route_of(each.name): each.share for each in captured.summary.requests}
    counts = attribution(captured.profile)
    print(name, shares, own, counts)
    assert counts["wrong"] < 0.01 * counts.total()
    assert counts["right"] > 0.95 * counts.total()
    # Before its route has been seen once, a request that is not yet routed has its path's shape.
    assert sum(shares.pop(name, 0) for name in ("GET /{id}", "GET /{id}/{id}")) < 0.01
    assert shares == pytest.approx(own, abs=0.05)


@pytest.mark.parametrize(
    "name",
    [
        "gthread-flask",
        *(
            pytest.param(name, marks=pytest.mark.ci)
            for name in ("uvicorn-fastapi", "gevent-flask", "aiohttp")
        ),
    ],
)
def test_a_dump_lists_each_request_in_flight_once(agent, locals_agent, start, name):
    site, deadline = start(name), time.monotonic() + 30
    site.send(f"/orders/hang-{SECRET}")
    time.sleep(0.3)
    site.send(f"/users/hang-{SECRET}")
    while True:
        in_flight = (dump := agent.capture("stacks", site.pid)).summary.in_flight
        if sum("routed.py" in each.place for each in in_flight) >= 2:
            break
        assert time.monotonic() < deadline, in_flight

    assert sorted((each.name, each.trace_id, each.path) for each in in_flight) == [
        ("GET /orders/{order_id}", TRACE_ID, None),
        ("GET /users/{name}", TRACE_ID, None),
    ]
    assert SECRET.encode() not in dump.result.attachment("profile")
    if name.startswith("g"):
        assert in_flight[0].name == "GET /orders/{order_id}"
        assert 0.25 < in_flight[0].age_seconds < 60
    if name == "uvicorn-fastapi":
        # The synchronous view runs on a pool's thread.
        requests = agent.capture("wall", site.pid, 0.3, tasks=True).summary.requests
        assert {each.name: each.spends_in[0].frame.function for each in requests} == {
            "GET /orders/{order_id}": "orders_child",
            "GET /users/{name}": "work",
        }
    paths = {each.path for each in locals_agent.capture("stacks", site.pid, locals=True).summary.in_flight}
    assert paths == {f"/orders/hang-{SECRET}", f"/users/hang-{SECRET}"}


def hanging_requests(agent, site, count):
    def in_flight():
        requests = agent.capture("stacks", site.pid).summary.in_flight
        return sum("routed.py" in each.place for each in requests) == count and requests

    return wait_for(in_flight, f"{count} requests")


@pytest.mark.ci
def test_a_mounted_application_without_routes_is_named_for_its_mount(agent, start):
    site = start("uvicorn-mounts")
    for path in ("/static/hang.css", f"/static/{SECRET}/a/hang.css", "/shops/acme/files/hang", "/alice/hang"):
        site.send(path)

    assert Counter(each.name for each in hanging_requests(agent, site, 4)) == {
        "GET /static/{path}": 2,
        "GET /shops/{id}/files/{path}": 1,
        "GET /{path}": 1,
    }


@pytest.mark.ci
def test_routes_that_differ_only_in_their_prefix_keep_their_names_and_views(agent, start):
    site = start("uvicorn-mounts")
    for prefix in ("", "/old", "", "/new", ""):
        site.send(f"{prefix}/docs/hang")
        site.send(f"{prefix}/docs/alice/private/hang")

    assert Counter((each.name, each.view) for each in hanging_requests(agent, site, 10)) == {
        ("GET /docs/{name}", "own"): 6,
        ("GET /old/docs/{name}", "old"): 2,
        ("GET /new/docs/{name}", "new"): 2,
    }


@pytest.mark.ci
def test_a_reading_during_which_the_thread_moved_on_gives_no_later_job_its_name(start):
    def read(process, thread):
        stale = process.read(thread, thread.position()).copies[-1]
        time.sleep(0.045)
        for _ in range(4):
            process.requests.of_thread(thread.states[-1], stale)
        return process.read(thread, thread.position())

    check_readings(start("celery").pid, read)


@pytest.mark.ci
def test_a_reader_that_loses_its_core_gives_no_stack_a_later_request(start):
    delays = itertools.cycle([0, 0.03, 0, 0.05, 0, 0.07])

    def read(process, thread):
        def late(*arguments):
            if delay := next(delays):
                time.sleep(delay)
            return RequestFinder.of_running_thread(process.requests, *arguments)

        process.copier.may_borrow, process.requests.of_running_thread = False, late
        while not (position := thread.position()).may_be_running:
            time.sleep(0.003)
        return process.read(thread, position)

    with (site := start("sync-django")).load():
        check_readings(site.pid, read)


def check_readings(pid, read):
    """Reads until 30 stacks in a route's function have a request, which must be that route."""

    def check(process):
        checked, deadline = 0, time.monotonic() + 60
        process.match_states()
        while checked < 30:
            assert time.monotonic() < deadline
            reading = read(process, process.threads[pid])
            for function, _, _ in process.decode([reading])[0] or ():
                if function.endswith("_work") and reading.request:
                    assert route_of(process.request_names.name_of(reading.request)[0]) == route_of(function)
                    checked += 1

    inspect_process(pid, check)


_ENDING_TASKS = """
import asyncio, sys

async def main():
    tasks = [asyncio.create_task(asyncio.sleep(600), name=f"a task's name {n:04}") for n in range(50)]
    await asyncio.sleep(0)
    print(flush=True)
    sys.stdin.readline()
    while tasks:
        tasks[-1].cancel()
        await asyncio.wait([tasks.pop()])
    await asyncio.sleep(0)
    secrets = [f"planted_value {n:04}" for n in range(5000)]
    print(flush=True)
    sys.stdin.readline()

asyncio.run(main())
"""


def test_an_ended_task_is_not_named_by_the_text_that_has_taken_its_names_place(processes):
    target = processes.start([sys.executable, "-c", _ENDING_TASKS], stdin=PIPE, stdout=PIPE, bufsize=0)
    target.stdout.readline()
    with inspected(target.pid) as process:
        tasks = [task for alike in process.tasks.read() for task in alike]
        assert sum(name.startswith("a task's") for name in map(process.tasks.name_of, tasks)) == 50
        target.stdin.write(b"\n")
        target.stdout.readline()

        assert not any(SECRET in name for name in map(process.tasks.name_of, tasks))


_SUCCESSIVE_TASKS = """
import asyncio, sys

async def serve():
    await asyncio.get_running_loop().create_future()

async def main():
    while True:
        tasks = [asyncio.create_task(serve()) for _ in range(8)]
        await asyncio.sleep(0)
        print(flush=True)
        sys.stdin.readline()
        while tasks:
            tasks[-1].cancel()
            await asyncio.wait([tasks.pop()])

asyncio.run(main())
"""


@pytest.mark.parametrize("version", ["3.11", "3.14"])
def test_a_task_is_told_from_an_ended_one_whose_addresses_it_has(processes, version):
    target = processes.start(
        [python_of(version), "-c", _SUCCESSIVE_TASKS], stdin=PIPE, stdout=PIPE, bufsize=0
    )
    target.stdout.readline()
    with inspected(target.pid) as process:
        earlier, reused = [], 0
        for _ in range(40):
            (tasks,) = process.tasks.read()
            assert process.tasks.unmoved([*earlier, *tasks]) == tasks
            reused += len({(t.address, t.future) for t in tasks} & {(t.address, t.future) for t in earlier})
            earlier += tasks
            target.stdin.write(b"\n")
            target.stdout.readline()
        assert reused


@pytest.mark.ci
@pytest.mark.parametrize("name", ["uvicorn-fastapi", "gevent-flask"])
def test_a_request_that_ends_just_after_a_snapshot_has_its_name(start, monkeypatch, name):
    site = start(name)
    site.send("/orders/hang")
    with inspected(site.pid) as process:
        process.look_for_libraries()

        def names():
            labeller = TaskLabels(process, WaitReader(process))
            stacks = labeller.read_stacks(few=128)
            with monkeypatch.context() as patch:
                patch.setattr(RequestFinder, "of_task", lambda *_: None)
                found = [each.request for _, tasks in stacks for each in labeller.read(tasks)]
            return {labeller.labels_of(None, request)["request"] for request in found if request}

        wait_for(lambda: names() == {"GET /orders/{order_id}"}, "the request's name", 10)


_MORE_GREENLETS = """
import sys, greenlet

kept = []
while True:
    kept.append(greenlet.greenlet(lambda: greenlet.getcurrent().parent.switch()))
    kept[-1].switch()
    print(flush=True)
    sys.stdin.readline()
"""


def test_a_repeated_reading_has_the_greenlets_that_began_since_the_search(processes):
    target = processes.start([sys.executable, "-c", _MORE_GREENLETS], stdin=PIPE, stdout=PIPE, bufsize=0)
    target.stdout.readline()
    with inspected(target.pid) as process:
        gains = []
        for _ in range(20):
            (before,) = process.tasks.read()
            target.stdin.write(b"\n")
            target.stdout.readline()
            gains.append(len(process.tasks.read(is_repeat=True)[0]) - len(before))
    # The first in a new pool is found only by the next search.
    assert set(gains) <= {0, 1}
    assert sum(gains) >= 15
