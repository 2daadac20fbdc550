import os
import random
import signal
import time

import psutil
import pytest

from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.samplers.pyspy import shutdown
from support.lone_agent import py_spies_on, wait_until_sampling
from support.waiting import wait_for


def assert_left_running(pid):
    assert not py_spies_on(pid)
    for tid in procfs.thread_ids(pid):
        status = procfs.status(pid, tid)
        assert status["TracerPid"] == "0"
        assert status["State"][0] in "RS"
    before = procfs.cpu_seconds(pid)
    wait_for(lambda: procfs.cpu_seconds(pid) > before, "the target to run on")


def test_captures_cancelled_at_random_moments_leave_nothing_behind(start_agent, processes, tmp_path):
    agent = start_agent(env={"TMPDIR": tmp_path})
    pid = processes.target("crowd", 20, 3, 5).pid
    agent.capture("stacks", pid)
    open_files = psutil.Process(agent.process.pid).num_fds()
    chance = random.Random(7)
    for _ in range(25):
        options = chance.choice([{}, {"native": True}, {"subprocesses": True}, {"rate": 500}])
        call = agent.begin(chance.choice(["cpu", "wall", "gil"]), pid, 60, **options)
        # Not a wait for anything: this picks the moment, mostly while py-spy starts.
        time.sleep(chance.expovariate(1 / 0.05))
        agent.cancel(call[0])
        captured = agent.collect(*call)

        assert captured.reply.cancelled, captured.error
        assert not captured.profile or 0 <= captured.profile.elapsed < 60
        assert_left_running(pid)
    assert not list(tmp_path.iterdir())
    assert psutil.Process(agent.process.pid).num_fds() <= open_files + 2


def test_a_killed_agent_leaves_its_targets_running(start_agent, processes, tmp_path):
    agent = start_agent(env={"TMPDIR": tmp_path})
    pids = [processes.target("crowd", 20, 3, 5).pid for _ in range(2)]
    calls = [agent.begin("cpu", pid, 120, rate=100, sampling="pausing") for pid in pids]
    for pid in pids:
        wait_until_sampling(pid)
    helpers = psutil.Process(agent.process.pid).children(recursive=True)
    os.killpg(agent.process.pid, signal.SIGKILL)

    for _, call in calls:
        assert call.exception()
    wait_for(lambda: not any(map(py_spies_on, pids)), "py-spy to end")
    wait_for(
        lambda: all((s := procfs.stat(h.pid)) is None or s.is_dead for h in helpers), "the supervisor to end"
    )
    for pid in pids:
        assert_left_running(pid)
    assert not list(tmp_path.iterdir())


def test_the_deadline_holds_while_the_agent_is_frozen(agent, processes):
    pid = processes.target("split").pid
    call = agent.begin("cpu", pid, 1)
    wait_until_sampling(pid)
    agent.process.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: not py_spies_on(pid), "py-spy to end")
        assert_left_running(pid)
    finally:
        agent.process.send_signal(signal.SIGCONT)
    assert agent.collect(*call).profile.elapsed == pytest.approx(1, abs=0.5)


def test_a_stopped_py_spy_does_not_hold_its_target(agent, processes):
    pid = processes.target("split").pid
    call = agent.begin("cpu", pid, 60)
    spy = wait_until_sampling(pid)
    switches = spy.num_ctx_switches().voluntary
    spy.suspend()
    # It is resumed, and may then be replaced, since its pauses have dragged on.
    wait_until_sampling(pid, switches + 10)
    agent.cancel(call[0])

    assert agent.collect(*call).summary.samples > 0
    assert_left_running(pid)


def test_a_killed_py_spy_is_reported(agent, processes):
    pid = processes.target("split").pid
    call = agent.begin("cpu", pid, 60, rate=20, sampling="pausing")
    wait_until_sampling(pid).kill()

    assert agent.collect(*call).error.code == "profiler_failed"
    assert_left_running(pid)


def test_a_target_stopped_during_a_capture_stays_stopped(agent, processes):
    target = processes.target("crowd", 4, 2, 1)
    call = agent.begin("wall", target.pid, 1.5)
    wait_until_sampling(target.pid, 20)
    target.send_signal(signal.SIGSTOP)
    captured = agent.collect(*call)

    assert captured.summary.samples > 0, captured.error
    assert not py_spies_on(target.pid)
    wait_for(lambda: procfs.stat(target.pid).state == "T", "it to be stopped")
    target.send_signal(signal.SIGCONT)
    wait_for(lambda: procfs.stat(target.pid).state == "R", "it to resume")
    assert_left_running(target.pid)


def wedge(target):
    target.send_signal(signal.SIGUSR1)
    pid = target.pid
    wait_for(
        lambda: any(procfs.stat(pid, t).state == "D" for t in procfs.thread_ids(pid)),
        "an uninterruptible wait",
    )


def test_a_target_with_a_wedged_thread_is_never_paused(agent, processes, tmp_path):
    target = processes.target("wedged", tmp_path / "fifo")
    wedge(target)
    sampled, dumped = agent.capture("cpu", target.pid, 0.3), agent.capture("stacks", target.pid)

    assert (sampled.summary.quality.sampling, sampled.reply.paused_seconds) == ("nonpausing", 0)
    assert "uninterruptible" in dumped.warnings["torn_stacks"]
    assert [t.frames[0].function for t in dumped.summary.threads if t.state == "D"] == ["wedge"]
    assert agent.capture("cpu", target.pid, native=True).error.code == "target_unsafe"


def test_a_thread_that_wedges_during_a_capture_does_not_freeze_the_others(agent, processes, tmp_path):
    target = processes.target("wedged", tmp_path / "fifo")
    call = agent.begin("cpu", target.pid, 60)
    pausing = wait_until_sampling(target.pid, 20)
    wedge(target)
    wait_for(lambda: not pausing.is_running(), "py-spy to let go")
    wait_until_sampling(target.pid, 20)
    agent.cancel(call[0])
    captured = agent.collect(*call)

    assert captured.summary.quality.sampling == ("mixed" if shutdown.SUPPORTED else "nonpausing")
    assert captured.share("work") > 0.9
    assert {procfs.status(target.pid, tid)["TracerPid"] for tid in procfs.thread_ids(target.pid)} == {"0"}


def test_a_shutdown_keeps_what_was_sampled(start_agent, processes):
    agent = start_agent()
    pid = processes.target("split").pid
    call = agent.begin("cpu", pid, 60)
    wait_until_sampling(pid, 20)
    agent.process.terminate()
    captured = agent.collect(*call)

    assert captured.summary.quality.partial
    assert "shut down" in captured.warnings["stopped_early"]
    assert_left_running(pid)


def test_two_agents_share_a_processs_lock(agent, start_agent, processes):
    pid = processes.target("sleeper").pid
    other = start_agent()
    profiling_id, call = agent.begin("wall", pid, 60)
    wait_until_sampling(pid)

    assert other.capture("wall", pid, 0.1, start_timeout_seconds=0.2).error.code == "start_timeout"
    waiting = other.begin("wall", pid, 0.1)
    agent.cancel(profiling_id)
    assert other.collect(*waiting).reply.started_at > call.result().started_at


@pytest.mark.skipif(not shutdown.SUPPORTED, reason="py-spy's sleeps are cut short on x86-64 only")
def test_a_slow_rate_does_not_hold_the_answer_back(agent, processes):
    pids = processes.target("family", *["fork"] * 8).ready.split()
    calls = [agent.begin("wall", int(pid), 0.2, rate=1) for pid in pids]
    late = [time.time() - began for began in [call.result().started_at for _, call in calls]]

    # Left alone, all eight would end within 2 s about once in 150 runs.
    assert max(late) < 2
