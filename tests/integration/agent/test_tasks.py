"""Tasks and greenlets of real processes, against their own view."""

import json
import subprocess
import sys

import pytest

from support.processes import favour
from support.pythons import builds, python_of
from support.samplers import wait_until_sampling
from support.waiting import wait_for


def start(processes, name, *arguments, python=sys.executable):
    """The process's pid, and its own view of its tasks' frames."""
    target = processes.target(name, *arguments, python=python, wait=False)
    with open(target.stdout.fileno(), closefd=False) as output:
        return target.pid, json.loads(output.readline())


def chains(captured):
    assert captured.summary, captured.error
    return [
        [[frame.function, frame.file, frame.line] for frame in group.frames]
        for group in captured.summary.tasks
        for _ in range(group.count)
    ]


def functions(group):
    return [frame.function for frame in group.frames]


@pytest.mark.parametrize("build", builds())
def test_a_dump_has_the_tasks_that_asyncio_lists(agent, processes, build):
    pid, own_view = start(processes, "task_zoo", 8, 0, python=python_of(build))
    captured = agent.capture("stacks", pid)
    groups = captured.summary.tasks

    assert sorted(chains(captured)) == sorted(own_view)
    assert (captured.warnings, captured.reply.paused_seconds) == ({}, 0)
    assert (groups[0].pid, groups[0].type, groups[0].count, len(groups[0].names)) == (pid, "asyncio", 8, 5)
    assert groups[0].detail.startswith("8 tasks wait in Semaphore.acquire, called from limited (")
    assert {"in Python", "größe 🔥", "on another loop"} < {name for group in groups for name in group.names}
    assert all(frame.locals is None for group in groups for frame in group.frames)
    awaiting = {functions(group)[-1]: group.waits_for[0].count for group in groups if group.waits_for}
    assert awaiting == {"gathers": 3, "groups": 2, "awaits_one": 1, "waits": 1}
    deadlock, waiting = captured.summary.findings
    # A third task only queues behind those two.
    assert [(each["function"], each["count"]) for each in deadlock.evidence["tasks"]] == [("transfer", 2)]
    assert [(each["waits_in"], each["count"]) for each in waiting.evidence["past"]] == [("asyncio.sleep", 2)]


def test_local_variables_of_tasks_need_the_permission(agent, locals_agent, processes):
    pid, _ = start(processes, "task_zoo", 8, 0)

    assert agent.capture("stacks", pid, locals=True).error.code == "kind_not_allowed"
    group = locals_agent.capture("stacks", pid, locals=True).summary.tasks[0]
    assert group.frames[-1].locals["password"] == '"***"'


@pytest.mark.parametrize("build", builds(free_threaded=False))
def test_under_churn_no_waiting_task_is_missed_and_no_chain_is_torn(agent, processes, build):
    pid = processes.target("churning_tasks", python=python_of(build)).pid
    # By the line that `request` is on, what it awaits. On its first, it has not begun.
    awaited = {32: [], 33: ["sleep", "quick_leaf", "quick"], 34: ["sleep", "slow_leaf", "slow"]}

    for _ in range(8):
        captured = agent.capture("stacks", pid)
        assert sum(group.count for group in captured.summary.tasks if "parked" in functions(group)) == 50
        for group in captured.summary.tasks:
            *inner, outermost = functions(group)
            assert outermost in ("request", "client", "parked", "main", "sleep")
            assert outermost != "request" or inner == awaited[group.frames[-1].line]
        assert not captured.findings


def test_a_task_profile_is_in_task_seconds(agent, processes):
    pid = processes.target("churning_tasks").pid
    call = agent.begin("wall", pid, 60, tasks=True)
    # A reader that loses its core during a snapshot finds that most requests have been replaced since.
    favour(wait_until_sampling(pid, 0).pid)
    wait_until_sampling(pid, 80)
    agent.cancel(call[0])
    captured = agent.collect(*call)
    totals = {each.function: each.total_value / captured.profile.elapsed for each in captured.summary.top}

    assert (captured.summary.quality.subject, captured.reply.paused_seconds) == ("tasks", 0)
    assert totals["parked"] == pytest.approx(50, rel=0.01)
    # Each request is under the client that awaits it.
    assert totals["client"] > 40 + totals["request"] / 2
    assert "loop_blocked" not in captured.findings


@pytest.mark.long
@pytest.mark.alone
def test_a_task_profile_divides_short_waits_truly(agent, processes):
    captured = agent.capture("wall", processes.target("churning_tasks").pid, 20.0, tasks=True)

    # 40 requests are always under way, beside the 50 parked tasks.
    assert captured.share("request") / captured.share("parked") == pytest.approx(40 / 50, rel=0.05)
    assert captured.share("slow") / captured.share("request") == pytest.approx(0.75, abs=0.06)


@pytest.mark.ci
def test_a_task_profile_lowers_its_rate_and_says_so(agent, processes):
    pid, _ = start(processes, "task_zoo", 5000, 0)
    captured = agent.capture("wall", pid, 1.0, tasks=True)

    assert "CPU budget" in captured.warnings["rate_capped"]
    assert captured.summary.top[0].self_value == pytest.approx(5000 * captured.profile.elapsed, rel=0.01)


def test_a_task_profile_of_a_process_without_tasks_says_so(either_agent, processes):
    captured = either_agent.capture("wall", processes.target("sleeper").pid, 0.2, tasks=True)

    assert (captured.summary.total, "tasks_not_shown" in captured.warnings) == (0, True)


def test_a_bare_uvloop_is_seen_to_be_blocked(agent, processes):
    pid = processes.target("churning_tasks", "uvloop").pid
    finding = wait_for(lambda: agent.capture("stacks", pid).findings.get("loop_blocked"), "it to sleep")

    assert (finding.evidence["function"], finding.evidence["cause"]) == ("main", "blocking_call")


@pytest.mark.ci
def test_where_py_spy_reads_a_loop_the_missing_tasks_are_reported(pyspy_agent, processes):
    # A torn stack may lack the frames that show the loop.
    captured = pyspy_agent.capture("stacks", processes.target("churning_tasks").pid, sampling="pausing")

    assert "tasks_not_shown" in captured.warnings
    assert "tasks_not_shown" in pyspy_agent.capture("stacks", start(processes, "greenlet_zoo")[0]).warnings
    assert not pyspy_agent.capture("stacks", processes.target("sleeper").pid).warnings


def check_greenlets(agent, processes, python):
    pid, own_view = start(processes, "greenlet_zoo", python=python)

    def settled():
        captured = agent.capture("stacks", pid)
        return captured.summary.threads[0].frames[0].function.endswith("run") and captured

    captured = wait_for(settled, "the hub to run")
    largest, *others = captured.summary.tasks

    # The others are the main greenlet, and the one that `joins` waits for.
    assert (len(chains(captured)), captured.warnings) == (len(own_view) + 2, {})
    assert all(chains(captured).count(frames) == own_view.count(frames) for frames in own_view)
    assert (largest.type, largest.count, functions(largest)) == ("greenlet", 6, ["in_a_loop"])
    assert [group.waits_for[0].function for group in others if functions(group) == ["joins"]] == ["wait"]
    assert captured.findings["tasks_waiting"].evidence["count"] == 11


def test_a_dump_has_each_greenlets_own_frames(agent, processes):
    check_greenlets(agent, processes, sys.executable)


@pytest.mark.long
@pytest.mark.parametrize(
    ("build", "greenlet"),
    [
        ("3.8", "2.0.2"),
        ("3.11", "2.0.2"),
        ("3.9", "3.0.0"),
        ("3.12", "3.0.3"),
        ("3.10", "3.1.0"),
        ("3.12", "3.1.0"),
        ("3.8", "3.1.1"),
        ("3.13", "3.2.*"),
        ("3.14", "3.3.*"),
        ("3.12", "3.4.*"),
        ("3.10", "3.5.*"),
        ("3.14", "3.5.*"),
        ("3.15", "3.5.*"),
    ],
)
def test_greenlets_of_other_versions(agent, processes, tmp_path, build, greenlet):
    subprocess.run([python_of(build), "-m", "venv", tmp_path], check=True)
    install = [tmp_path / "bin/pip", "install", "--quiet", "--only-binary=:all:"]
    subprocess.run([*install, "gevent", f"greenlet=={greenlet}"], check=True)
    check_greenlets(agent, processes, tmp_path / "bin/python")


@pytest.mark.parametrize(("claimed", "reason"), [("9.0.0", "has greenlet 9.0.0"), ("3.1.0", "not laid out")])
def test_an_unknown_greenlet_layout_is_reported(agent, processes, claimed, reason):
    captured = agent.capture("stacks", start(processes, "greenlet_zoo", claimed)[0])

    assert (captured.summary.tasks, reason in captured.warnings["tasks_not_shown"]) == ([], True)


def test_sqlalchemys_greenlets_are_part_of_their_tasks(agent, processes, tmp_path):
    captured = agent.capture("stacks", processes.target("database_tasks", tmp_path / "db").pid)
    waiting, holding, _ = map(functions, captured.summary.tasks)

    assert waiting.index("Queue.get") < waiting.index("QueuePool._do_get") < waiting.index("greenlet_spawn")
    assert holding.index("sleep") < holding.index("migrate") < holding.index("hold")
    assert captured.findings["tasks_waiting"].detail.startswith(
        "1 task holds the pool's connections, and waits in asyncio.sleep, called from migrate ("
    )


def test_an_unknown_kind_is_refused(agent, processes):
    error = agent.capture("wall+tasks", processes.target("sleeper").pid).error

    assert error.code == "invalid_request" and "kind" in error.detail and "one release" in error.remedy
