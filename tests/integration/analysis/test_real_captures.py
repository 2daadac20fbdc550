"""Merging, outliers and diffs on what a real agent captures, on however crowded a machine."""

import subprocess
from statistics import median
from types import SimpleNamespace

import pytest

from fleetprof.profile.diff.compare import diff
from fleetprof.profile.fleet.merge import merge
from fleetprof.profile.fleet.movement import unmoved
from fleetprof.profile.noise import variance_inflation
from fleetprof.profile.summary.summarize import summarize_batch
from support.lone_agent import LoneAgent
from support.processes import Processes, read_line
from support.waiting import wait_for


def start(processes, *options):
    replicas = [processes.target("replica", option, wait=False) for option in options]
    for replica in replicas:
        read_line(replica)
    return replicas


def capture_together(agent, kind, replicas, duration=1.0):
    calls = [agent.begin(kind, replica.pid, duration) for replica in replicas]
    return [agent.collect(*call).profile for call in calls]


def sample_until_enough(agent, replicas):
    """On a loaded machine samples repeat each other, so it takes longer to get as many that count."""
    duration = 3.0
    while True:
        profiles = capture_together(agent, "cpu", replicas, duration)
        worth = median(sum(run.samples for run in p.totals()) / variance_inflation(p, p.processes[0]) for p in profiles)
        if worth >= 60:
            return profiles
        assert duration < 60, f"{duration} s gave only {worth} independent samples"
        duration = min(60, duration * 90 / max(worth, 1))


def dump_once_settled(agent, replicas):
    def dump():
        summary = summarize_batch(merge("stacks", capture_together(agent, "stacks", replicas)))
        return not any(thread.active for thread in summary.threads) and summary

    return wait_for(dump, "every replica to wait")


@pytest.fixture(scope="module")
def captured():
    with Processes() as processes, LoneAgent(processes, stderr=subprocess.DEVNULL) as agent:
        waiting = start(processes, *["waits"] * 15, "stuck")
        busy = start(processes, *["plain"] * 8, "extra", "slowed", "slowed")
        profiles = sample_until_enough(agent, busy)
        for replica in busy:
            processes.end(replica)
        return SimpleNamespace(
            equal=profiles[:8],
            extra=profiles[8],
            slowed=profiles[9:],
            dumps=[dump_once_settled(agent, waiting) for _ in range(2)],
            stuck_pid=waiting[-1].pid,
        )


def test_equal_busy_replicas_have_no_outlier(captured):
    summary = summarize_batch(merge("cpu", captured.equal))
    assert summary.headline == "None of the 8 processes stands out from its peers."


def test_an_extra_hot_path_is_found(captured):
    (outlier,) = summarize_batch(merge("cpu", [*captured.equal[:7], captured.extra])).outliers
    assert (outlier.pid, outlier.function) == (captured.extra.processes[0].pid, "recompute_cache")


def test_equal_code_passes_and_slowed_code_regresses(captured):
    base, equal, slowed = (
        merge("cpu", each) for each in (captured.equal[:4], captured.equal[4:], captured.slowed)
    )
    assert diff(base, equal).verdict == "pass"
    regression = diff(base, slowed)
    assert (regression.verdict, regression.changes[0].function) == ("regressed", "parse")


def test_the_stuck_one_of_sixteen_is_named(captured):
    headline = captured.dumps[0].headline
    assert headline == f"15 wait in all_reduce; pid {captured.stuck_pid} on lone is in load_batch."
    assert len(unmoved(captured.dumps).unmoved) == 16
