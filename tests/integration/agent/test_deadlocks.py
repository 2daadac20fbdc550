from pathlib import Path

import psutil
import pytest

from support.processes import Processes
from support.pythons import builds, python_of
from support.waiting import wait_for

MODES = ("lock", "rlock", "self", "owner_exited", "fork", "pipe", "busy_holder")


def settled(pid):
    """Waits until its threads have reached their locks, or its child has filled the pipe."""

    def is_blocked():
        tree = [process := psutil.Process(pid), *process.children()]
        waits = [f"/proc/{p.pid}/task/{t.id}/wchan" for p in tree for t in p.threads()]
        return any(word in Path(path).read_text() for path in waits for word in ("futex", "pipe"))

    wait_for(is_blocked, "it to block")
    return pid


@pytest.fixture(scope="module")
def dumps(agent):
    """A dump watches a blocked process for a second, so all are taken together."""
    with Processes() as started:
        pids = {mode: int(started.target("stuck", mode).ready) for mode in MODES}
        calls = {mode: agent.begin("stacks", settled(pid)) for mode, pid in pids.items()}
        calls["sampled"] = agent.begin("cpu", started.target("stuck", "rlock").pid, 0.7)
        yield {mode: agent.collect(*call) for mode, call in calls.items()}


@pytest.mark.parametrize(
    ("mode", "cause", "functions"),
    [
        ("lock", "cycle", {"reserve", "refund"}),
        ("rlock", "cycle", {"reserve", "refund"}),
        ("sampled", "cycle", {"reserve", "refund"}),
        ("self", "self", {"count"}),
        ("owner_exited", "owner_exited", {"count"}),
        ("fork", "fork", {"count"}),
        ("pipe", "full_pipe", {"export"}),
    ],
)
def test_a_deadlock_is_found_whatever_the_other_threads_do(dumps, mode, cause, functions):
    finding = dumps[mode].summary.findings[0]

    assert (finding.code, finding.evidence["cause"]) == ("possible_deadlock", cause)
    assert {thread["function"] for thread in finding.evidence["blocked"]} == functions
    assert all(function in finding.detail for function in functions)


def test_the_child_that_fills_the_pipe_is_named(dumps):
    detail = dumps["pipe"].findings["possible_deadlock"].detail
    assert "(head -c 1000000 /dev/zero)" in detail and "its stdout" in detail


def test_waiting_for_a_holder_that_is_at_work_is_no_deadlock(dumps):
    assert list(dumps["busy_holder"].findings) == ["lock_wait"]
    assert "the lock, and is in rebuild" in dumps["busy_holder"].findings["lock_wait"].detail


def test_threads_that_take_turns_are_not_deadlocked(agent, processes):
    assert (
        "possible_deadlock" not in agent.capture("stacks", processes.target("contended", "lock").pid).findings
    )


@pytest.mark.parametrize("version", builds())
def test_the_cycle_of_rlocks_is_named(agent, processes, version):
    pid = settled(processes.target("stuck", "rlock", python=python_of(version)).pid)
    captured = agent.capture("stacks", pid, repeat=2, interval=0.05)
    threads = {thread.name: thread for thread in captured.summary.threads}

    assert threads["reserve"].lock_owner == threads["refund"].thread_id
    assert threads["refund"].lock_owner == threads["reserve"].thread_id
    assert "for a lock that thread refund holds" in captured.findings["possible_deadlock"].detail


@pytest.mark.ci
def test_py_spy_finds_a_deadlock_too(pyspy_agent, processes):
    pid = settled(processes.target("stuck", "lock").pid)
    evidence = (
        pyspy_agent.capture("stacks", pid, repeat=2, interval=0.6).findings["possible_deadlock"].evidence
    )

    assert {thread["name"] for thread in evidence["blocked"]} == {"reserve", "refund"}
