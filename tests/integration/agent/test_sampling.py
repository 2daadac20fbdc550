import os
import signal
import sys
from subprocess import PIPE

import psutil
import pytest

from fleetprof.profile.narrow import narrow
from fleetprof.profile.summary.summarize import summarize
from support.lone_agent import wait_until_sampling
from support.processes import TARGETS, require
from support.pythons import python_of, versions
from support.waiting import wait_for


def test_a_70_30_split_reads_within_8_points(agent, processes):
    captured = agent.capture("cpu", processes.target("split").pid, 5)

    assert captured.share("seventy") == pytest.approx(0.7, abs=0.08)
    assert captured.share("thirty") == pytest.approx(0.3, abs=0.08)
    quality = captured.summary.quality
    assert (quality.sampling, quality.partial) == ("pausing", False)
    assert quality.elapsed == pytest.approx(5, abs=0.5)
    assert captured.summary.total == pytest.approx(quality.elapsed, rel=0.05)
    assert captured.findings["hot_function"].evidence["function"] == "seventy"
    assert "torn_stacks" not in captured.warnings
    assert [thread.name for _, thread in captured.profile.threads()] == ["MainThread"]


@pytest.mark.parametrize("version", versions())
def test_each_python_gives_exact_stacks_without_parked_threads(agent, processes, version):
    pid = processes.target("crowd", 4, 2, 1, python=python_of(version)).pid
    captured = agent.capture("cpu", pid, 0.5)

    assert captured.reply.process.python.startswith(version + ".")
    assert captured.share("work") > 0.95
    for run in captured.profile.totals():
        names = [frame.function for frame in captured.profile.frames_of(run.stack)]
        assert not names[-1].endswith("_leaf") or names[-1] == f"{names[-2]}_leaf"
    threads = agent.capture("stacks", pid).summary.threads
    assert {t.thread_id for t in threads} == {t.id for t in psutil.Process(pid).threads()}
    assert [t.frames[0].function for t in threads if not t.active] == ["parked", "parked"]


def test_a_costly_target_is_sampled_without_pausing_and_says_so(agent, processes):
    captured = agent.capture("cpu", processes.target("crowd", 4, 8, 100).pid, 1.5)

    assert captured.summary.quality.sampling == "nonpausing"
    assert captured.summary.quality.rate < 60
    assert captured.reply.paused_seconds == 0
    assert {"torn_stacks", "few_samples"} <= captured.warnings.keys()
    assert captured.share("parked") == 0


def test_the_plan_follows_a_target_that_grows_costly(agent, processes):
    target = processes.target("crowd", 4, 0, 0)
    call = agent.begin("cpu", target.pid, 60)
    wait_until_sampling(target.pid, 30)
    target.send_signal(signal.SIGUSR1)

    def gave_up_pausing():
        try:
            return "--nonblocking" in wait_until_sampling(target.pid).cmdline()
        except psutil.Error:
            return False

    wait_for(gave_up_pausing, "a plan that doesn't pause")
    agent.cancel(call[0])
    captured = agent.collect(*call)

    assert captured.summary.quality.sampling == "mixed"
    assert captured.share("parked") < 0.1
    assert len(captured.profile.processes[0].threads) == 9
    assert captured.profile.processes[0].elapsed == pytest.approx(captured.profile.elapsed, abs=0.01)


def test_weights_follow_the_clock_when_py_spy_lags(agent, processes):
    pid = processes.target("crowd", 4, 8, 100).pid
    captured = agent.capture("wall", pid, 1, rate=1000, sampling="nonpausing")

    assert captured.summary.quality.elapsed == pytest.approx(1, abs=0.5)
    assert captured.summary.total == pytest.approx(9 * captured.summary.quality.elapsed, rel=0.25)
    assert "rate_capped" in captured.warnings


def test_an_explicit_rate_and_mode_are_honoured(agent, processes):
    slow = agent.begin("wall", processes.target("sleeper").pid, 1, rate=20, sampling="pausing")
    fast = agent.begin("wall", processes.target("sleeper").pid, 1, rate=200, sampling="nonpausing")

    for call, mode, rate in ((slow, "pausing", 20), (fast, "nonpausing", 200)):
        summary = agent.collect(*call).summary
        assert (summary.quality.sampling, summary.quality.rate) == (mode, rate)
        assert summary.total == pytest.approx(summary.quality.elapsed, rel=0.2)


def test_native_frames_appear_only_when_asked_for(agent, processes):
    pid = processes.target("split").pid
    native = agent.capture("cpu", processes.target("contended", "native").pid, 0.6, native=True)
    plain = agent.capture("cpu", pid, 0.3)

    assert native.summary.quality.sampling == "pausing"
    assert not native.summary.top[0].file.endswith(".py")
    assert native.summary.top[0].caller.function == "digest"
    assert all(entry.file.endswith(".py") for entry in plain.summary.top)


def test_work_without_the_gil_counts_as_cpu_but_not_as_gil(agent, processes):
    pid = processes.target("contended", "native").pid

    assert agent.capture("cpu", pid, 0.5).share("digest") > 0.9
    assert agent.capture("gil", pid, 0.5).summary.total < 0.15


def test_an_idle_process_is_an_answer(agent, processes):
    captured = agent.capture("cpu", processes.target("sleeper").pid, 0.5)

    assert not captured.reply.HasField("error")
    assert list(captured.findings) == ["idle"]
    assert captured.findings["idle"].evidence["threads"][0]["frames"][0]["function"] == "nap"
    assert captured.summary.samples == 0


def test_a_target_that_exits_gives_its_partial_profile(agent, processes):
    target = processes.target("split")
    call = agent.begin("cpu", target.pid, 60)
    wait_until_sampling(target.pid, 30)
    target.kill()
    captured = agent.collect(*call)

    assert captured.summary.quality.partial
    assert "target_exited" in captured.warnings
    assert not captured.reply.cancelled
    assert captured.share("seventy") > 0


def test_sampling_follows_the_target_into_another_program(agent, processes):
    code = "import os, sys; print(flush=True); sys.stdin.read(); os.execv(sys.executable, sys.argv[1:])"
    argv = [sys.executable, "-c", code, sys.executable, TARGETS / "split.py"]
    target = processes.start(argv, stdin=PIPE, stdout=PIPE)
    target.stdout.readline()
    call = agent.begin("cpu", target.pid, 60)
    first = wait_until_sampling(target.pid)
    target.stdin.close()
    target.stdout.readline()
    wait_for(lambda: not first.is_running(), "the first py-spy to end")
    wait_until_sampling(target.pid, 20)
    agent.cancel(call[0])

    assert agent.collect(*call).share("seventy") > 0


def test_an_idle_parent_names_its_busy_children(agent, processes):
    parent = processes.target("busy_parent")
    child = int(parent.ready.split()[0])
    findings = agent.capture("cpu", parent.pid, 0.6).findings

    assert "idle" in findings
    assert [one["pid"] for one in findings["busy_children"].evidence["children"]] == [child]


def test_subprocesses_follows_python_children_as_they_come(agent, processes):
    parent = processes.target("busy_parent")
    known = set(map(int, parent.ready.split()))
    call = agent.begin("cpu", parent.pid, 60, subprocesses=True)
    wait_until_sampling(parent.pid)
    parent.send_signal(signal.SIGUSR1)
    (late,) = wait_for(lambda: {p.pid for p in psutil.Process(parent.pid).children()} - known, "a new child")
    wait_until_sampling(late, 10)
    agent.cancel(call[0])
    captured = agent.collect(*call)

    assert len(captured.profile.processes) == 3
    assert captured.share("child_work") > 0
    assert captured.share("late_work") > 0
    assert "process_skipped" not in captured.warnings


def test_subprocesses_can_start_from_a_shell(agent, processes):
    shell = processes.target("split", prefix=["sh", "-c", '"$@"; true', "sh"])
    captured = agent.capture("cpu", shell.pid, 0.4, subprocesses=True)

    assert captured.share("seventy") > 0
    assert str(TARGETS / "split.py") in captured.profile.processes[0].command


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("gil", {"gil_contention"}), ("lock", {"lock_wait"}), ("deadlock", {"lock_wait"}), ("healthy", set())],
)
def test_contention_is_named_and_a_healthy_pool_is_not(agent, processes, mode, expected):
    captured = agent.capture("wall", processes.target("contended", mode).pid, 1.5)

    assert captured.findings.keys() & {"gil_contention", "lock_wait"} == expected
    if "lock_wait" in expected:
        assert captured.findings["lock_wait"].evidence["function"] in ("take_turns", "transfer")


def test_folding_parked_threads_leaves_the_slow_wait(agent, processes):
    captured = agent.capture("wall", processes.target("contended", "waiting").pid, 0.5)
    folded = summarize(narrow(captured.profile, fold_idle=True))

    assert "parked_threads" in captured.findings
    assert captured.share("slow_query") < 0.25
    assert (folded.top[0].function, folded.top[0].self_share) == ("slow_query", 1)


@pytest.mark.parametrize("kind", ["cpu", "stacks"])
def test_hostile_names_arrive_unchanged(agent, processes, kind):
    name = "a;b \"c\" 'd' <script>\n\x1b[31m\\ é漢😀"
    captured = agent.capture(kind, processes.target("hostile", name).pid, 0.3)

    assert (captured.summary.top[0].function, captured.summary.top[0].file) == (name, f"/app/{name}.py")
    assert captured.profile.processes[0].threads[0].name == name


@pytest.mark.parametrize("kind", ["cpu", "stacks"])
def test_a_name_that_is_not_utf8_does_not_fail_the_capture(agent, processes, kind):
    require(sys.getfilesystemencoding() == "utf-8", "a UTF-8 locale")
    captured = agent.capture(kind, processes.target("hostile", os.fsdecode(b"caf\xe9")).pid, 0.3)

    assert not captured.error.code, captured.error
    # py-spy leaves such a frame out, and keeps its callers.
    assert captured.share("<module>") == pytest.approx(1)
