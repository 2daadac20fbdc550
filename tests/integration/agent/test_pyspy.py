"""The py-spy sampler's limits and workarounds."""

import ctypes
import fcntl
import os
import signal
from contextlib import contextmanager

import psutil
import pytest

from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.probe.linux import procfs
from support.processes import require_program, require_root
from support.pythons import alpha_release, python_of, versions
from support.samplers import assert_left_running, wait_for_cpu_samples, wait_until_sampling
from support.waiting import wait_for


@pytest.fixture
def agent(pyspy_agent):
    return pyspy_agent


def test_it_takes_over_where_our_reader_cannot_and_the_result_says_why(agent_with, processes):
    pid = alpha_release(processes)
    for kind in ("wall", "stacks"):
        for options, mode in (({"native": True}, "nonpausing"), ({"sampling": "pausing"}, "pausing")):
            captured = agent_with().capture(kind, pid, 0.1, **options)

            assert (captured.summary.quality.sampler, captured.summary.quality.sampling) == ("py-spy", mode)
            assert ("EINTR" in captured.warnings["sampler_fallback"]) == (mode == "pausing")
            assert "because it " in captured.warnings["sampler_fallback"]
            assert ("native_unavailable" in captured.warnings) == ("native" in options)


def test_the_operator_can_force_it(agent, processes):
    captured = agent.capture("stacks", processes.target("sleeper").pid)

    assert (captured.summary.quality.sampler, captured.warnings) == ("py-spy", {})


def test_a_dump_pauses_only_if_asked_to(agent, processes):
    pid = processes.target("crowd", 4, 30, 1).pid
    default, pausing = agent.capture("stacks", pid), agent.capture("stacks", pid, sampling="pausing")

    assert default.warnings.keys() == {"torn_stacks"} and "torn_stacks" not in pausing.warnings
    assert default.reply.paused_seconds == 0 < pausing.reply.paused_seconds
    assert len(default.summary.threads) == len(pausing.summary.threads) == 31


def test_a_profile_never_stops_its_target_unless_asked_to(agent, processes):
    process = psutil.Process(processes.target("crowd", 4, 8, 100).pid)
    switches = process.num_ctx_switches().voluntary
    captured = agent.capture("cpu", process.pid, 1)

    assert process.num_ctx_switches().voluntary == switches
    assert (captured.summary.quality.sampling, captured.reply.paused_seconds) == ("nonpausing", 0)
    assert captured.summary.quality.rate < 60
    assert {"torn_stacks", "few_samples"} <= captured.warnings.keys()
    assert captured.share("parked") == 0


@pytest.mark.ci
def test_the_rate_falls_when_a_paused_target_grows_costly(agent, processes):
    target = processes.target("crowd", 4, 0, 0)
    call = agent.begin("cpu", target.pid, 60, sampling="pausing")
    first = wait_until_sampling(target.pid, 30)
    target.send_signal(signal.SIGUSR1)
    wait_for(lambda: not first.is_running(), "a new run")
    wait_until_sampling(target.pid)
    agent.cancel(call[0])
    captured = agent.collect(*call)

    (process,) = captured.profile.processes
    assert process.segments[-1].rate < process.segments[0].rate / 4
    assert captured.summary.quality.sampling == "pausing"
    assert len(process.threads) == 9
    assert process.elapsed == pytest.approx(captured.profile.elapsed, abs=0.01)


@pytest.mark.ci
def test_weights_follow_the_clock_when_py_spy_lags(agent, processes):
    pid = processes.target("crowd", 4, 8, 100).pid
    captured = agent.capture("wall", pid, 1, rate=1000, sampling="nonpausing")

    assert captured.summary.quality.elapsed == pytest.approx(1, abs=0.5)
    assert captured.summary.total == pytest.approx(9 * captured.summary.quality.elapsed, rel=0.25)
    assert "rate_capped" in captured.warnings


@contextmanager
def held_by_ptrace(pid):
    ptrace, (seize, interrupt, detach) = ctypes.CDLL(None).ptrace, (0x4206, 0x4207, 17)
    assert ptrace(seize, pid, None, None) == ptrace(interrupt, pid, None, None) == 0
    try:
        os.waitpid(pid, 0)
        yield
    finally:
        ptrace(detach, pid, None, None)


def test_another_captures_pause_does_not_make_a_target_count_as_stopped(agent, processes):
    pid = processes.target("split").pid
    folder = os.open(f"/proc/{pid}", os.O_RDONLY)
    try:
        # As a capture that is in the middle of a sample.
        fcntl.flock(folder, fcntl.LOCK_EX)
        with held_by_ptrace(pid):
            dumped = agent.capture("stacks", pid, sampling="pausing")
    finally:
        os.close(folder)

    assert dumped.summary.quality.sampling == "nonpausing"
    assert "target_stopped" not in dumped.warnings


def test_a_target_that_a_debugger_holds_counts_as_stopped(either_agent, processes):
    pid = processes.target("split").pid
    with held_by_ptrace(pid):
        captured = either_agent.capture("stacks", pid)

    assert f"traced by pid {os.getpid()}" in captured.warnings["target_stopped"]
    assert captured.profile.processes[0].stopped == "tracer"


def test_a_dump_during_a_capture_is_served_at_once_without_pausing(agent, processes):
    pid = processes.target("split").pid
    profiling_id, call = agent.begin("cpu", pid, 60)
    wait_until_sampling(pid)
    dumped = agent.capture("stacks", pid, sampling="pausing")

    assert not call.done()
    assert dumped.summary.quality.sampling == "nonpausing"
    assert "another capture" in dumped.warnings["torn_stacks"]
    assert dumped.reply.paused_seconds == 0
    agent.cancel(profiling_id)
    call.result()


def test_a_stopped_py_spy_does_not_hold_its_target(agent, processes):
    pid = processes.target("split").pid
    call = agent.begin("cpu", pid, 60, sampling="pausing")
    spy = wait_until_sampling(pid)
    spy.suspend()
    wait_for_cpu_samples(pid)
    agent.cancel(call[0])

    assert agent.collect(*call).summary.samples > 0
    assert_left_running(pid)


def test_a_killed_py_spy_is_reported(agent, processes):
    pid = processes.target("split").pid
    call = agent.begin("cpu", pid, 60, rate=20, sampling="pausing")
    wait_until_sampling(pid).kill()

    assert agent.collect(*call).error.code == "profiler_failed"
    assert_left_running(pid)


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
    sampled = agent.capture("cpu", target.pid, 0.3)
    dumped = agent.capture("stacks", target.pid, sampling="pausing")

    assert (sampled.summary.quality.sampling, sampled.reply.paused_seconds) == ("nonpausing", 0)
    assert "uninterruptible" in dumped.warnings["torn_stacks"]
    assert [t.frames[0].function for t in dumped.summary.threads if t.state == "D"] == ["wedge"]
    assert agent.capture("cpu", target.pid, sampling="pausing").error.code == "target_unsafe"


def test_a_thread_that_wedges_during_a_capture_does_not_freeze_the_others(agent, processes, tmp_path):
    target = processes.target("wedged", tmp_path / "fifo")
    call = agent.begin("cpu", target.pid, 60, sampling="pausing")
    wait_until_sampling(target.pid, 20)
    wedge(target)

    # py-spy had to be killed, so the samples that it had taken are lost.
    assert agent.collect(*call).error.code == "target_unsafe"
    assert {procfs.status(target.pid, tid)["TracerPid"] for tid in procfs.thread_ids(target.pid)} == {"0"}


@pytest.mark.parametrize("version", [each for each in versions() if each.values[0] in ("3.8", "3.9", "3.10")])
def test_an_old_python_in_other_namespaces_is_paused_and_gets_all_its_threads(agent, processes, version):
    """As under our systemd unit, where only the mounts differ, and in a container."""
    require_root()
    unshare = [require_program("unshare"), "--mount", "--fork", "--kill-child"]
    for prefix in (unshare, [*unshare, "--pid", "--mount-proc"]):
        outer = processes.target(
            "contended", "native", python=python_of(version), prefix=prefix, favoured=True
        )
        captured = agent.capture("cpu", psutil.Process(outer.pid).children()[0].pid, 0.4, sampling="pausing")
        processes.end(outer)

        # `digest` runs without the GIL, and the main thread only waits.
        assert captured.share("digest") > 0.9


def test_without_a_pause_an_old_pythons_cpu_profile_says_what_it_lacks(agent, processes):
    pid = processes.target("crowd", 4, 2, 1, python=python_of("3.10")).pid
    captured = agent.capture("cpu", pid, 0.4)

    assert "Python 3.10" in captured.warnings["gil_only"]
    assert (captured.share("work") > 0.9, captured.share("parked")) == (True, 0)
    assert {t.thread_id for _, t in captured.profile.threads()} == set(procfs.thread_ids(pid))
    checks = agent.stub.Diagnose(pb.DiagnoseRequest(pid=pid), metadata=agent.metadata).checks
    assert "holder of the GIL" in str([check for check in checks if check.name == "threads"])
