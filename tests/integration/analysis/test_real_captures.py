"""Merges, outliers and diffs of real captures. The tests must pass on a crowded machine too."""

import subprocess
from statistics import median
from types import SimpleNamespace

import pytest

from fleetprof.profile.diff.compare import diff
from fleetprof.profile.noise import variance_inflation
from fleetprof.profile.summary.summarize import summarize_batch
from support.lone_agent import LoneAgent
from support.processes import Processes, read_line
from support.profiles import merge
from support.waiting import wait_for

pytestmark = pytest.mark.long


def start(processes, *options):
    replicas = [processes.target("replica", option, wait=False) for option in options]
    for replica in replicas:
        read_line(replica)
    return replicas


def capture_together(agent, kind, replicas, duration=1.0, **options):
    calls = [agent.begin(kind, replica.pid, duration, **options) for replica in replicas]
    return [agent.collect(*call).profile for call in calls]


def independent_samples(profile):
    return sum(run.samples for run in profile.totals()) / variance_inflation(profile, profile.processes[0])


def sample_until_enough(agent, replicas):
    """On a crowded machine samples repeat each other, so it takes longer to get enough independent ones."""
    duration = 4.0
    while True:
        profiles = capture_together(agent, "cpu", replicas, duration)
        independent = median(map(independent_samples, profiles))
        if independent >= 60:
            return profiles
        assert duration < 60, f"{duration} s gave only {independent} independent samples"
        duration = min(60, duration * 90 / max(independent, 1))


def dump_once_settled(agent, replicas):
    def dump():
        dumps = capture_together(agent, "stacks", replicas, repeat=2, interval=0.05)
        summary = summarize_batch(merge("stacks", dumps))
        return not any(thread.active for thread in summary.threads) and summary

    return wait_for(dump, "every replica to wait")


@pytest.fixture(scope="module", params=[4, 8])
def captured(request):
    """The parameter is the number of equal busy replicas. Twice as many others wait."""
    size = request.param
    with Processes() as processes, LoneAgent(processes, stderr=subprocess.DEVNULL) as agent:
        waiting = start(processes, *["waits"] * (2 * size - 1), "stuck")
        busy = start(processes, *["plain"] * size, "extra", "slowed", "slowed")
        profiles = sample_until_enough(agent, busy)
        for replica in busy:
            processes.end(replica)
        return SimpleNamespace(
            size=size,
            equal=profiles[:size],
            extra=profiles[size],
            slowed=profiles[size + 1 :],
            dump=dump_once_settled(agent, waiting),
            stuck_pid=waiting[-1].pid,
        )


def test_equal_busy_replicas_have_no_outlier(captured):
    summary = summarize_batch(merge("cpu", captured.equal))
    assert summary.headline == f"None of the {captured.size} processes stands out from its peers."


def test_an_extra_hot_path_is_found(captured):
    (outlier,) = summarize_batch(merge("cpu", [*captured.equal[1:], captured.extra])).outliers
    assert (outlier.pid, outlier.function) == (captured.extra.processes[0].pid, "recompute_cache")


def test_equal_code_passes_and_slowed_code_regresses(captured):
    halves = merge("cpu", captured.equal[::2]), merge("cpu", captured.equal[1::2])
    assert diff(*halves).verdict == "pass"
    regression = diff(merge("cpu", captured.equal), merge("cpu", captured.slowed))
    assert (regression.verdict, regression.changes[0].function) == ("regressed", "parse")


def test_the_stuck_process_is_named(captured):
    total, stuck = 2 * captured.size, f"pid {captured.stuck_pid} on lone"
    assert captured.dump.headline == f"{total - 1} wait in all_reduce; {stuck} is in load_batch."
    assert len(captured.dump.movement.unmoved) == total
