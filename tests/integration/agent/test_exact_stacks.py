"""No stack is impossible, whether the reader borrows the thread's core or has to read it while it runs."""

import os

import pytest

from fleetprof_workers.probe.cpython.stacks import SHORT_CALLS
from support.lone_agent import LoneAgent
from support.processes import Processes, require, require_root
from support.pythons import ALL, builds, python_of
from support.samplers import wait_until_sampling
from support.tangled import impossible, is_cut, names_of
from support.waiting import wait_for

CORES = sorted(os.sched_getaffinity(0))
TARGETS_CORE = ["taskset", "-c", CORES[0]]


@pytest.fixture(scope="module")
def confined_agent():
    """It may not use TARGETS_CORE."""
    require(len(CORES) > 1, "two cores")
    with (
        Processes() as started,
        LoneAgent(started, "--cpu-budget", 1, prefix=["taskset", "-c", CORES[-1]]) as agent,
    ):
        yield agent


def sampled_stacks(agent, pid, samples, rate):
    """The functions of each distinct stack without their digits, and its samples, of at least so many."""
    found = {}

    def has_enough():
        profile = agent.capture("wall", pid, 0.5, rate=rate).profile
        for run in profile.totals():
            names = names_of(frame.function for frame in profile.frames_of(run.stack))
            found[names] = found.get(names, 0) + run.samples
        return sum(found.values()) >= samples

    wait_for(has_enough, "enough samples", 60)
    return found


def cut_share(stacks):
    return sum(count for stack, count in stacks.items() if is_cut(stack)) / sum(stacks.values())


@pytest.mark.parametrize("build", builds())
def test_a_borrowed_core_gives_whole_stacks_of_the_shortest_calls(agent, processes, build):
    # Only with real-time priority is the core certain to be had on a crowded machine.
    require_root()
    target = processes.target("tangled", "short", python=python_of(build))
    stacks = sampled_stacks(agent, target.pid, 150, rate=200)

    assert impossible(stacks, target) == []
    assert cut_share(stacks) < 0.1
    assert len([stack for stack in stacks if len(stack) > 3 and not is_cut(stack)]) >= 3


@pytest.mark.parametrize(
    ("build", "samples"),
    [
        *(pytest.param(*each.values, 400, marks=each.marks) for each in builds()),
        *(pytest.param(each, 20_000, marks=pytest.mark.long) for each in ALL),
    ],
)
def test_a_running_thread_keeps_only_the_frames_that_can_be_trusted(
    confined_agent, processes, build, samples
):
    target = processes.target("tangled", "short", python=python_of(build), prefix=TARGETS_CORE)
    stacks = sampled_stacks(confined_agent, target.pid, samples, rate=1000)

    assert impossible(stacks, target) == []
    assert cut_share(stacks) > 0


@pytest.mark.ci
def test_a_running_thread_reads_without_bias_and_says_what_is_cut(confined_agent, processes):
    split = processes.target("split", prefix=TARGETS_CORE, favoured=True)
    stacks = sampled_stacks(confined_agent, split.pid, 1000, rate=1000)
    processes.end(split)
    short = processes.target("tangled", "short", prefix=TARGETS_CORE).pid

    assert stacks["<module>", "seventy"] / sum(stacks.values()) == pytest.approx(0.7, abs=0.08)
    warning = wait_for(
        lambda: confined_agent.capture("cpu", short, 0.5).warnings.get("approximate_shares"), "it"
    )
    assert SHORT_CALLS[0] in warning


@pytest.mark.ci
@pytest.mark.parametrize("names", ["twins", "unique"])
@pytest.mark.parametrize("build", ["3.10", "3.11", "3.14"])
def test_code_that_lives_briefly_keeps_its_name_and_its_samples(agent, processes, build, names):
    # A wait for a core would lengthen the time between its calls.
    target = processes.target("tangled", names, 0.03, python=python_of(build), favoured=True)
    captured = agent.capture("wall", target.pid, 1)
    profile = captured.profile
    stacks = {names_of(f.function for f in profile.frames_of(run.stack)) for run in profile.totals()}

    assert impossible(stacks, target) == []
    assert captured.share("burn") > 0.9
    assert captured.summary.total == pytest.approx(profile.elapsed, rel=0.1)


def test_a_real_time_thread_is_read_from_another_core(agent, processes):
    require_root()
    require(len(CORES) > 1, "two cores")
    # It sleeps for half of its time, so that the other tests keep their core.
    pid = processes.target("bursty", prefix=TARGETS_CORE).pid
    os.sched_setscheduler(pid, os.SCHED_FIFO, os.sched_param(2))
    call = agent.begin("cpu", pid, 60, rate=400)
    # As the kernel may do, where the other cores are crowded.
    wait_until_sampling(pid, 0).cpu_affinity(CORES[:1])
    wait_until_sampling(pid, 400)
    agent.cancel(call[0])
    captured = agent.collect(*call)

    # From its own core, the reader would see it only asleep.
    assert captured.share("early") + captured.share("late") > 0.85
    assert captured.summary.samples > 40


@pytest.mark.ci
def test_a_reader_gets_its_cores_and_its_priority_back_after_a_job(start_agent, processes):
    # Of its own, so that the reader is kept for the next job.
    agent, pid = start_agent(), processes.target("split").pid
    call = agent.begin("cpu", pid, 60)
    reader = wait_until_sampling(pid, 50)
    agent.cancel(call[0])
    assert agent.collect(*call).summary.samples

    assert (reader.cpu_affinity(), os.sched_getscheduler(reader.pid)) == (CORES, os.SCHED_OTHER)
