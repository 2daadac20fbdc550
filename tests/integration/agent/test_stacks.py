import signal
import sys
import time

import psutil
import pytest

from fleetprof_workers.probe.capture.budget import DUMP_BURST_SECONDS, PAUSE_SHARE
from support.samplers import wait_until_sampling
from support.waiting import wait_for


def test_a_dump_has_each_threads_state_and_what_it_waits_for(either_agent, processes):
    pid = processes.target("contended", "deadlock").pid

    def settled():
        captured = either_agent.capture("stacks", pid)
        return [t.waits_for for t in captured.summary.threads] == [None, "lock", "lock"] and captured

    captured = wait_for(settled, "the deadlock")
    main, *stuck = captured.summary.threads
    assert (main.name, main.thread_id) == ("MainThread", pid)
    for thread in stuck:
        assert (thread.state, thread.active, thread.frames[0].function) == ("S", False, "transfer")
        assert "futex" in thread.wait_channel
    assert list(captured.findings) == ["possible_deadlock"]


@pytest.mark.ci
def test_threads_that_take_turns_at_a_lock_are_never_all_shown_waiting(agent, processes):
    pid = processes.target("contended", "lock").pid

    for _ in range(40):
        threads = agent.capture("stacks", pid).summary.threads
        assert [thread.waits_for for thread in threads].count("lock") < 3


def test_subprocesses_dumps_the_python_children_only(agent, processes):
    parent = processes.target("busy_parent")
    captured = agent.capture("stacks", parent.pid, subprocesses=True)

    assert [p.pid for p in captured.profile.processes] == [parent.pid, int(parent.ready.split()[0])]
    (warning,) = captured.profile.warnings
    assert (warning.code, warning.detail[-8:]) == ("process_skipped", "(sleep).")


def test_a_process_pool_that_waits_for_work_has_no_lock_wait(agent, processes):
    code = "import multiprocessing as m, time; pool = m.get_context('fork').Pool(3); time.sleep(600)"
    pid = processes.start([sys.executable, "-c", code]).pid

    def settled():
        captured = agent.capture("stacks", pid, subprocesses=True)
        waiting = [t for t in captured.summary.threads if t.frames[0].function == "SemLock.__enter__"]
        return len([thread for thread in waiting if not thread.active]) == 2 and captured

    assert not wait_for(settled, "the pool to start").findings


def test_native_dumps_have_native_frames(agent, processes):
    (thread,) = agent.capture("stacks", processes.target("sleeper").pid, native=True).summary.threads

    assert {frame.file.endswith(".py") for frame in thread.frames} == {True, False}


def test_a_stopped_target_is_read_and_stays_stopped(either_agent, processes):
    target = processes.target("split")
    target.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(target.pid).status() == psutil.STATUS_STOPPED, "it to stop")

    for captured in (
        either_agent.capture("stacks", target.pid),
        either_agent.capture("wall", target.pid, 0.2),
    ):
        assert "target_stopped" in captured.warnings
        assert captured.profile.processes[0].stopped == "signal"
    assert either_agent.capture("cpu", target.pid, 0.2, sampling="pausing").error.code == "target_unsafe"
    assert psutil.Process(target.pid).status() == psutil.STATUS_STOPPED


def test_no_kind_waits_for_a_stopped_target(agent, processes):
    target = processes.target("split")
    assert agent.capture("stacks", target.pid).profile.processes[0].stopped is None
    target.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(target.pid).status() == psutil.STATUS_STOPPED, "it to stop")
    calls = [agent.begin(kind, target.pid, 600) for kind in ("cpu", "heap")]
    cpu, heap = (agent.collect(*call) for call in calls)

    assert cpu.profile.partial and "is stopped" in cpu.warnings["ended_early"]
    assert cpu.profile.processes[0].stopped == heap.profile.processes[0].stopped == "signal"


@pytest.mark.parametrize("sampling", ["auto", "pausing"])
@pytest.mark.parametrize("target", ["sleeper", "split"])
def test_a_dump_reports_a_pause_only_if_the_kernel_saw_one(either_agent, processes, target, sampling):
    process = psutil.Process(processes.target(target).pid)
    wait_for(lambda: target == "split" or process.status() == psutil.STATUS_SLEEPING, "it to sleep")
    switches = process.num_ctx_switches().voluntary
    captured = either_agent.capture("stacks", process.pid, sampling=sampling)
    was_stopped = process.num_ctx_switches().voluntary != switches

    assert was_stopped == (captured.reply.paused_seconds > 0)
    assert not (was_stopped and sampling == "auto")


def test_repeated_dumps_stay_within_the_targets_budget(agent_with, processes):
    # py-spy's pauses are long enough to use the budget up.
    agent, pid = agent_with("--sampler", "py-spy"), processes.target("crowd", 4, 40, 20).pid
    began = time.monotonic()
    calls = [agent.begin("stacks", pid, sampling="pausing") for _ in range(4)]
    dumps = [agent.collect(*call) for call in calls]
    pauses = sorted(dumped.reply.paused_seconds for dumped in dumps)

    # The last pause that is allowed can overdraw it.
    assert 0 < sum(pauses) <= DUMP_BURST_SECONDS + PAUSE_SHARE * (time.monotonic() - began) + pauses[-1]
    assert pauses[0] > 0


def test_a_dump_during_a_capture_is_served_at_once(agent, processes):
    pid = processes.target("split").pid
    profiling_id, call = agent.begin("cpu", pid, 60)
    wait_until_sampling(pid)
    dumped = agent.capture("stacks", pid)

    assert not call.done()
    assert (dumped.summary.quality.sampling, dumped.warnings) == ("nonpausing", {})
    agent.cancel(profiling_id)
    call.result()
