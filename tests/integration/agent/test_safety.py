import os
import random
import signal
import time

import psutil
import pytest

from fleetprof_workers.probe.linux import procfs
from support.samplers import assert_left_running, samplers_of, wait_for_cpu_samples, wait_until_sampling
from support.waiting import wait_for


@pytest.mark.long
def test_captures_cancelled_at_random_moments_leave_nothing_behind(start_agent, processes, tmp_path):
    agent = start_agent(env={"TMPDIR": tmp_path})
    pid = processes.target("crowd", 20, 3, 5).pid
    agent.capture("stacks", pid)
    open_files = psutil.Process(agent.process.pid).num_fds()
    chance = random.Random(7)
    for _ in range(25):
        options = chance.choice([{}, {"native": True}, {"subprocesses": True}, {"rate": 500}])
        call = agent.begin(chance.choice(["cpu", "wall", "gil"]), pid, 60, **options)
        # Not a wait for anything: this picks the moment, often while a sampler starts.
        time.sleep(chance.expovariate(1 / 0.05))
        agent.cancel(call[0])
        captured = agent.collect(*call)

        assert captured.reply.cancelled, captured.error
        assert not captured.profile or 0 <= captured.profile.elapsed < 60
        assert_left_running(pid)
    assert not list(tmp_path.iterdir())
    assert psutil.Process(agent.process.pid).num_fds() <= open_files + 2


@pytest.mark.parametrize("sampler", ["builtin", "py-spy"])
def test_a_killed_agent_leaves_its_targets_running(start_agent, processes, tmp_path, sampler):
    agent = start_agent("--sampler", sampler, env={"TMPDIR": tmp_path})
    pids = [processes.target("crowd", 20, 3, 5).pid for _ in range(2)]
    calls = [agent.begin("cpu", pid, 120, rate=100, sampling="pausing") for pid in pids]
    for pid in pids:
        wait_until_sampling(pid)
    helpers = psutil.Process(agent.process.pid).children(recursive=True)
    os.killpg(agent.process.pid, signal.SIGKILL)

    for _, call in calls:
        assert call.exception()
    wait_for(lambda: not any(map(samplers_of, pids)), "the sampler to end")
    wait_for(
        lambda: all((s := procfs.stat(h.pid)) is None or s.is_dead for h in helpers), "the supervisor to end"
    )
    for pid in pids:
        assert_left_running(pid)
    assert not list(tmp_path.iterdir())


def test_the_deadline_holds_while_the_agent_is_frozen(either_agent, processes):
    pid = processes.target("split").pid
    call = either_agent.begin("cpu", pid, 1)
    wait_until_sampling(pid)
    either_agent.process.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: not samplers_of(pid), "the sampler to end")
        assert_left_running(pid)
    finally:
        either_agent.process.send_signal(signal.SIGCONT)
    assert either_agent.collect(*call).profile.elapsed == pytest.approx(1, abs=0.5)


def test_a_target_stopped_during_a_capture_stays_stopped(either_agent, processes):
    target = processes.target("crowd", 4, 2, 1)
    call = either_agent.begin("wall", target.pid, 1.5)
    wait_until_sampling(target.pid, 20)
    target.send_signal(signal.SIGSTOP)
    captured = either_agent.collect(*call)

    assert captured.summary.samples > 0, captured.error
    assert not samplers_of(target.pid)
    assert f"kill -CONT {target.pid}" in captured.warnings["target_stopped"]
    wait_for(lambda: procfs.stat(target.pid).state == "T", "it to be stopped")
    target.send_signal(signal.SIGCONT)
    wait_for(lambda: procfs.stat(target.pid).state == "R", "it to resume")
    assert_left_running(target.pid)


def test_a_shutdown_keeps_what_was_sampled(start_agent, processes):
    agent = start_agent()
    pid = processes.target("split").pid
    call = agent.begin("cpu", pid, 60)
    wait_for_cpu_samples(pid)
    agent.process.terminate()
    captured = agent.collect(*call)

    assert captured.summary.quality.partial
    assert "shut down" in captured.warnings["stopped_early"]
    assert_left_running(pid)


@pytest.mark.ci
def test_two_agents_share_a_processs_lock(agent, start_agent, processes):
    pid = processes.target("sleeper").pid
    other = start_agent()
    profiling_id, call = agent.begin("wall", pid, 60)
    wait_until_sampling(pid)

    assert other.capture("wall", pid, 0.1, start_timeout_seconds=0.2).error.code == "start_timeout"
    waiting = other.begin("wall", pid, 0.1)
    agent.cancel(profiling_id)
    assert other.collect(*waiting).reply.started_at > call.result().started_at
