"""The commonest incidents on real servers. Each must be named in the first lines that the CLI prints."""

from contextlib import closing

import pytest

from fleetprof.formats.brief import brief_text
from support.async_sites import SERVERS, Site
from support.processes import TARGETS, Processes
from support.waiting import wait_for

FAULTS = {"loop_blocked", "tasks_waiting", "possible_deadlock", "lock_wait"}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(each, marks=pytest.mark.ci if each in ("aiohttp", "uvloop") else ()) for each in SERVERS
    ],
)
def site(request):
    with Processes() as processes, closing(Site(processes, request.param)) as started:
        started.source = "gevent_site.py" if request.param == "gevent" else "async_site.py"
        yield started


def place(site, function, text):
    """`fetch_price (targets/async_site.py:29)`, for the first line of that function that has the text."""
    lines = (TARGETS / site.source).read_text().splitlines()
    start = next(number for number, line in enumerate(lines) if f"def {function}(" in line)
    line = next(number for number in range(start + 1, len(lines)) if text in lines[number]) + 1
    return f"{function} (targets/{site.source}:{line})"


def dump_that_says(agent, site, *phrases):
    """Dumps until the requests have arrived."""

    def says():
        captured = agent.capture("stacks", site.pid)
        first_lines = brief_text(captured.summary).splitlines()[0]
        return all(phrase in first_lines for phrase in phrases) and captured

    return wait_for(says, f"a dump that says {phrases}", pause=0.05)


def test_an_idle_server_raises_nothing(agent, site):
    dumped = dump_that_says(agent, site, "Every thread waits for work")

    assert (dumped.findings, dumped.warnings, dumped.summary.tasks) == ({}, {}, [])


def test_a_busy_server_raises_nothing(agent, site):
    with site.load("healthy"):
        captures = [agent.capture(kind, site.pid, 0.4) for kind in ("stacks", "stacks", "stacks", "cpu")]

    assert not any(captured.findings.keys() & FAULTS for captured in captures)


def test_a_socket_that_never_answers(agent, site):
    with site.waiting_for_upstream("ask_upstream", 3):
        dump_that_says(agent, site, "3 ", " wait for 127.0.0.1:", place(site, "ask_upstream", "(1)"))


def test_an_exhausted_semaphore(agent, site):
    with site.waiting_for_upstream("fetch_price", 20):
        waiters, holders = place(site, "fetch_price", "with"), place(site, "ask_upstream", "(1)")
        dump_that_says(agent, site, "Victims: 18 ", f"Semaphore.acquire, called from {waiters}", holders)
        findings = agent.capture("cpu", site.pid, 0.2).findings

    assert ("tasks_waiting" in findings, "idle" in findings) == (True, False)


def test_a_synchronous_read(agent, site):
    with site.waiting_for_upstream("read_blocking"):
        dump_that_says(
            agent, site, "blocked by a synchronous call in " + place(site, "read_blocking", "recv")
        )
        findings = agent.capture("cpu", site.pid, 0.3).findings

    assert (findings["loop_blocked"].evidence["share"], "idle" in findings) == (1, False)


@pytest.mark.parametrize(
    ("route", "cause"),
    [("nap_blocking", "blocking_call"), pytest.param("crunch", "long_callback", marks=pytest.mark.long)],
)
def test_calls_that_block_for_a_while(agent, site, route, cause):
    with site.load(route, 2):
        finding = wait_for(
            lambda: agent.capture("gil", site.pid, 0.5).findings.get("loop_blocked"), "a finding"
        )

    assert (finding.evidence["function"], finding.evidence["cause"]) == (route, cause)


def test_a_deadlock_and_then_a_sleep(agent, site):
    """Neither ends, so this test is the last."""
    site.leave_hanging("debit", "credit")
    dump_that_says(agent, site, "deadlock", place(site, "debit", "second"), place(site, "credit", "first"))
    site.leave_hanging("sleep_blocking")
    finding = wait_for(lambda: agent.capture("stacks", site.pid).findings.get("loop_blocked"), "the sleep")

    assert place(site, "sleep_blocking", "sleep(") in finding.detail
