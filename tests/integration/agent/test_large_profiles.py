"""Targets whose stacks hardly ever repeat."""

import signal
import time

import psutil
import pytest

from fleetprof.profile.samples import RARE_STACKS
from fleetprof_workers.probe.capture.sample_store import SampleLimits
from support.samplers import wait_until_sampling


@pytest.mark.ci
def test_stacks_stay_right_when_the_reader_starts_its_numbers_again(agent, processes):
    # Stacks this deep fill a numbering within a second.
    pid = processes.target("random_stacks", 10, 500).pid
    captured = agent.capture("wall", pid, 2, rate=100)
    profile = captured.profile

    assert captured.summary.total == pytest.approx(11 * profile.elapsed, rel=0.05)
    assert not {"stacks_folded", "order_lost"} & captured.warnings.keys()
    for _, thread in profile.threads():
        for run in thread.runs:
            names = [frame.function for frame in profile.frames_of(run.stack)]
            assert ("wander" in names) == (thread.thread_id != pid)
            if names[-1] == "nap":
                assert sum(name.startswith("step_") for name in names) == 501


@pytest.mark.long
def test_a_tree_shares_one_cap_and_keeps_its_totals_and_a_late_hot_stack(agent, processes):
    shell = processes.target("random_stacks", 10, 300, prefix=["sh", "-c", '"$@" & "$@"; true', "sh"])
    call = agent.begin("wall", shell.pid, 36, rate=1000, subprocesses=True)
    children = psutil.Process(shell.pid).children()
    for child in children:
        wait_until_sampling(child.pid)
    # Not a wait for anything: the agent shows no count of its stacks.
    time.sleep(30)
    children[0].send_signal(signal.SIGUSR1)
    captured = agent.collect(*call)
    profile = captured.profile

    assert "stacks_folded" in captured.warnings
    assert sum(map(len, profile.stacks)) < 1.01 * SampleLimits().frames
    assert [process.total / process.elapsed for process in profile.processes] == [
        pytest.approx(11, rel=0.1)
    ] * 2
    assert captured.share(RARE_STACKS.function) > 0
    assert captured.share("late_leaf") == pytest.approx(captured.share("late_caller"), rel=0.1)
    assert captured.share("late_leaf") == pytest.approx(0.1 / 6 * 10 / 22, rel=0.6)
