"""What the reader says of who waits for whom among tasks."""

import sys
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from fleetprof_workers.probe.cpython.tasks.reader import TaskReader
from fleetprof_workers.probe.cpython.tasks.snapshot import take_snapshot
from support.inspected import inspect_process
from support.pythons import builds, python_of
from support.waiting import wait_for


def by_outermost(captured):
    """The groups of tasks, by their outermost function."""
    profile, groups = captured.profile, {}
    for tasks in profile.processes[0].tasks:
        groups.setdefault(profile.frames_of(tasks.stack)[0].function, []).append(tasks)
    return groups


@pytest.mark.parametrize("build", builds())
def test_children_are_found_however_they_are_awaited(agent, processes, build):
    python = python_of(build)
    has_anyio = str(python) == sys.executable
    captured = agent.capture(
        "stacks", processes.target("task_waits", *["anyio"] * has_anyio, python=python).pid
    )
    groups, every = by_outermost(captured), captured.profile.processes[0].tasks
    children = {
        name: sum(count for _, count in tasks.awaits) for name, (tasks, *_) in groups.items() if tasks.awaits
    }

    expected = {"completes": 4, "completes_watched": 3, "shields": 1, "times_out": 1, "nests": 3, "waits": 2}
    assert children == expected | ({"groups": 1} if has_anyio else {})
    assert every[groups["completes"][0].awaits[0][0]] == groups["child"][0]
    ticking = groups.pop("ticks", [])
    assert all(tasks.stayed == 0 for tasks in ticking)
    assert all(tasks.stayed == tasks.count for (tasks, *_) in groups.values())


@pytest.mark.parametrize(
    "dumps",
    [
        pytest.param(2, marks=pytest.mark.ci),
        pytest.param(100, marks=[pytest.mark.long, pytest.mark.timeout(900)]),
    ],
)
def test_tasks_that_take_turns_have_no_cycle_and_no_more_holders_than_permits(agent, processes, dumps):
    pid, most = processes.target("task_waits", "busy").pid, Counter()

    def has_seen_the_slow_holders():
        for tasks in agent.capture("stacks", pid).profile.processes[0].tasks:
            assert not tasks.deadlocked
            most[tasks.lock] = max(most[tasks.lock], sum(count for _, count in tasks.holders))
        assert most["Lock"] <= 1 and most["Semaphore"] <= 5 and most["BoundedSemaphore"] <= 3
        return most["BoundedSemaphore"]

    for _ in range(dumps):
        wait_for(has_seen_the_slow_holders, "a dump with holders")


def test_a_reader_that_loses_its_core_in_each_long_reading_still_finds_the_holders(processes, monkeypatch):
    likely_holders = TaskReader.likely_holders

    def preempted(self, holders, waiters):
        found = likely_holders(self, holders, waiters)
        time.sleep(0.2 if len(waiters) > 2100 else 0)
        return found

    def has_the_slow_holders(process):
        threads = SimpleNamespace(stacks=list, read_again=lambda _: [], ids_of=lambda _: [])
        groups = take_snapshot(process.tasks, threads, with_locals=False, pauses=[])["groups"]
        return any(group.get("lock") == "BoundedSemaphore" and group.get("holders") for group in groups)

    monkeypatch.setattr(TaskReader, "likely_holders", preempted)
    pid = processes.target("task_waits", "busy").pid
    inspect_process(pid, lambda process: wait_for(lambda: has_the_slow_holders(process), "the holders"))
