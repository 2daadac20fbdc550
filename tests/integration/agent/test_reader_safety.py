"""Whatever happens to our sampler, its target goes on as if nothing had."""

import os
import random
import signal
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

from fleetprof_workers.probe.linux import procfs
from support.processes import read_line
from support.samplers import assert_left_running, samplers_of, wait_until_sampling
from support.waiting import wait_for

# So that a thread is stopped for much of the time.
RELENTLESS = {"rate": 100_000, "sampling": "pausing"}


@pytest.fixture(scope="module")
def agent(agent_with):
    return agent_with("--max-rate", 100_000, "--max-pause", 1, "--cpu-budget", 1)


def is_traced(pid):
    return procfs.status(pid)["TracerPid"] != "0"


def signal_the_reader(pid, delay, number):
    """False if it has just ended, as it does when a crowded machine drags out a stop. Another follows."""
    reader = wait_until_sampling(pid, 0)
    # Not a wait for anything: this picks the moment.
    time.sleep(delay)
    with suppress(psutil.NoSuchProcess):
        reader.send_signal(number)
        return True
    return False


@pytest.mark.parametrize(
    "faults",
    [
        15,
        pytest.param(50, marks=pytest.mark.ci),
        pytest.param(1000, marks=[pytest.mark.long, pytest.mark.timeout(900)]),
    ],
)
def test_seeded_kills_stops_and_cancels_leave_no_target_stopped_or_traced(agent, processes, faults):
    pid, chance = processes.target("crowd", 40, 2, 1).pid, random.Random(faults)
    for _ in range(faults):
        call = agent.begin(chance.choice(["cpu", "wall", "gil"]), pid, 60, **RELENTLESS)
        delay, fault = chance.uniform(0, 0.002), chance.choice([signal.SIGKILL, signal.SIGSTOP, 0])
        wait_for(partial(signal_the_reader, pid, delay, fault), "a reader to get the signal")
        agent.cancel(call[0])
        captured = agent.collect(*call)

        assert captured.reply.cancelled, captured.error
        assert_left_running(pid)


def test_a_reader_frozen_with_its_parent_in_the_middle_of_a_stop_lets_go(agent, processes):
    pid = processes.target("crowd", 40, 0, 0).pid
    call = agent.begin("wall", pid, 60, **RELENTLESS)
    reader = wait_until_sampling(pid)
    others = [reader.parent(), psutil.Process(agent.process.pid)]

    def freeze_it_while_it_traces():
        reader.suspend()
        wait_for(lambda: reader.status() == psutil.STATUS_STOPPED, "the reader to stop")
        return is_traced(pid) or reader.resume()

    try:
        for process in others:
            process.suspend()
        # It stops threads only from another core.
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(pid, cores[:1])
        reader.cpu_affinity(cores[-1:])
        wait_for(freeze_it_while_it_traces, "a freeze in the middle of a stop")
        wait_for(lambda: not is_traced(pid), "the kernel's timer to end the reader")
    finally:
        for process in others:
            process.resume()
    assert wait_until_sampling(pid) != reader
    agent.cancel(call[0])

    assert "was replaced" in agent.collect(*call).warnings["sampling_errors"]
    assert_left_running(pid)


def test_a_reader_that_keeps_dying_ends_the_capture_with_its_samples(agent, processes):
    pid = processes.target("split").pid
    call = agent.begin("wall", pid, 60)

    def kill_the_next():
        for reader in samplers_of(pid):
            with suppress(psutil.Error):
                # By then it has sent its first samples.
                if reader.num_ctx_switches().voluntary > 20:
                    reader.kill()
        return call[1].done()

    wait_for(kill_the_next, "the capture to end")
    captured = agent.collect(*call)

    assert "was killed or crashed" in captured.warnings["ended_early"]
    assert captured.summary.quality.partial and captured.summary.samples


def test_captures_go_on_after_the_readers_parent_is_killed(agent, processes):
    pid = processes.target("split").pid
    call = agent.begin("wall", pid, 60)
    wait_until_sampling(pid).parent().kill()
    others = [agent.begin("wall", processes.target("sleeper").pid, 0.3) for _ in range(3)]

    assert all(agent.collect(*other).share("nap") for other in others)
    agent.cancel(call[0])
    assert agent.collect(*call).summary.samples


def test_every_signal_reaches_the_target(agent, processes):
    target = processes.target("odd", "counts_signals")
    call = agent.begin("wall", target.pid, 60, **RELENTLESS)
    wait_until_sampling(target.pid)
    for count in range(5000):
        target.send_signal(signal.SIGRTMIN)
        if count % 10 == 0:
            os.sched_yield()
    agent.cancel(call[0])
    assert agent.collect(*call).summary.samples
    wait_for(lambda: not int(procfs.status(target.pid)["ShdPnd"], 16), "the signals to be delivered")
    target.send_signal(signal.SIGUSR1)

    assert read_line(target) == "5000"


def test_a_sleeping_thread_is_never_interrupted(agent, processes):
    target = processes.target("odd", "polls")
    wait_for(lambda: "poll" in procfs.read_text(f"/proc/{target.pid}/wchan"), "it to poll")
    for kind in ("cpu", "wall", "gil", "stacks"):
        assert agent.capture(kind, target.pid, 0.1, sampling="pausing").summary

    assert target.poll() is None


def test_a_wedged_thread_holds_up_nothing(agent, processes, tmp_path):
    target = processes.target("wedged", tmp_path / "fifo")
    call = agent.begin("wall", target.pid, 60, rate=500, sampling="pausing")
    wait_until_sampling(target.pid)
    target.send_signal(signal.SIGUSR1)
    wait_for(
        lambda: [t for t in agent.capture("stacks", target.pid).summary.threads if t.state == "D"], "a wedge"
    )
    wait_until_sampling(target.pid, 20)
    agent.cancel(call[0])
    captured = agent.collect(*call)

    assert captured.summary.quality.sampling == "pausing"
    assert captured.share("work") == pytest.approx(0.5, abs=0.02)
    assert not any(
        procfs.status(target.pid, tid)["TracerPid"] != "0" for tid in procfs.thread_ids(target.pid)
    )


def test_a_target_that_is_killed_in_a_stop_is_seen_by_its_parent(agent, processes):
    for _ in range(10):
        target = processes.target("split")
        call = agent.begin("wall", target.pid, 60, **RELENTLESS)
        wait_until_sampling(target.pid)
        target.kill()

        assert target.wait(30) == -signal.SIGKILL
        assert "target_exited" in agent.collect(*call).warnings
