"""The agent's TMPDIR fills before or during a memory profile."""

import pytest

from support.disks import SmallDisk
from support.tracing import capture_file_of, evaluate, start_leaker, wait_until_started, was_injected
from support.waiting import wait_for

pytestmark = pytest.mark.long


@pytest.fixture
def disk(processes, tmp_path):
    return SmallDisk(processes, tmp_path, 256)


@pytest.fixture
def agent(own_agent, disk):
    with own_agent(prefix=disk.prefix, env={"TMPDIR": disk.folder}) as started:
        yield started


def test_a_disk_that_is_full_for_a_moment_costs_nothing(agent, disk, processes):
    leaker = start_leaker(processes, "idle")
    begun = agent.begin("memory", leaker.pid, 600, leaks=True)
    wait_until_started(leaker)
    file = capture_file_of(leaker.pid)
    wait_for(lambda: file.stat().st_blocks * 512 > 2**20, "space to be reserved")
    disk.fill()
    evaluate(leaker, "len([(churn(), leak()) for _ in range(5)])")
    disk.free()
    evaluate(leaker, "len([leak() for _ in range(5)])")
    agent.cancel(begun[0])
    captured = agent.collect(*begun)

    assert captured.summary.total == pytest.approx(10 * 100_000, rel=0.05)
    assert "tracing_interrupted" not in captured.warnings


def test_a_disk_that_stays_full_ends_the_profile_and_is_named(agent, disk, processes):
    leaker = start_leaker(processes, "churn")
    begun = agent.begin("memory", leaker.pid, 600)
    wait_until_started(leaker)
    disk.fill()
    captured = agent.collect(*begun)

    assert "temporary folder is full" in captured.warnings["tracing_interrupted"]
    assert captured.summary.quality.partial
    assert captured.summary.total > 0


def test_a_disk_that_is_already_full_is_named_and_spares_the_target(agent, disk, processes):
    leaker = start_leaker(processes, "leak")
    disk.fill()
    error = agent.capture("memory", leaker.pid, 0.2).error

    assert ("temporary folder is full" in error.detail, "TMPDIR" in error.remedy) == (True, True)
    assert not was_injected(leaker.pid)
    assert agent.capture("stacks", leaker.pid).result
