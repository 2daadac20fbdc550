import os
import signal
import subprocess
import sys
from subprocess import PIPE

import psutil
import pytest

from fleetprof.profile.narrow import narrow
from fleetprof.profile.summary.summarize import summarize
from support.processes import TARGETS, process_name, read_line, require
from support.pythons import python_of, versions
from support.samplers import wait_for_cpu_samples, wait_until_sampling
from support.waiting import wait_for


@pytest.mark.parametrize(("sampling", "mode"), [("auto", "nonpausing"), ("pausing", "pausing")])
def test_a_70_30_split_reads_within_8_points(agent, processes, sampling, mode):
    captured = agent.capture(
        "cpu", processes.target("split", favoured=True).pid, 2.5, rate=400, sampling=sampling
    )

    assert captured.share("seventy") == pytest.approx(0.7, abs=0.08)
    assert captured.share("thirty") == pytest.approx(0.3, abs=0.08)
    quality = captured.summary.quality
    assert (quality.sampling, quality.partial) == (mode, False)
    assert quality.elapsed == pytest.approx(2.5, abs=0.5)
    assert captured.summary.total == pytest.approx(captured.profile.processes[0].cpu_seconds, rel=0.01)
    assert captured.findings["hot_function"].evidence["function"] == "seventy"
    assert "torn_stacks" not in captured.warnings
    assert [thread.name for _, thread in captured.profile.threads()] == ["MainThread"]


@pytest.mark.parametrize("version", versions(free_threaded=True))
def test_each_python_gives_exact_stacks_without_parked_threads(agent, processes, version):
    pid = processes.target("crowd", 4, 2, 1, python=python_of(version), favoured=True).pid
    captured = agent.capture("cpu", pid, 0.5)

    assert captured.reply.process.python.startswith(version.rstrip("t") + ".")
    assert captured.share("work") > 0.95
    for run in captured.profile.totals():
        names = [frame.function for frame in captured.profile.frames_of(run.stack)]
        assert not names[-1].endswith("_leaf") or names[-1] == f"{names[-2]}_leaf"
    threads = agent.capture("stacks", pid).summary.threads
    assert {t.thread_id for t in threads} == {t.id for t in psutil.Process(pid).threads()}
    assert [t.frames[0].function for t in threads if not t.active] == ["parked", "parked"]


def test_an_explicit_rate_and_mode_are_honoured(either_agent, processes):
    slow = either_agent.begin("wall", processes.target("sleeper").pid, 1, rate=20, sampling="pausing")
    fast = either_agent.begin("wall", processes.target("sleeper").pid, 1, rate=200, sampling="nonpausing")

    for call, mode, rate in ((slow, "pausing", 20), (fast, "nonpausing", 200)):
        summary = either_agent.collect(*call).summary
        assert (summary.quality.sampling, summary.quality.rate) == (mode, rate)
        assert summary.total == pytest.approx(summary.quality.elapsed, rel=0.2)


def test_native_frames_appear_only_when_asked_for(agent, processes):
    hashing = processes.target("contended", "native", favoured=True)
    native = agent.capture("cpu", hashing.pid, 0.6, native=True)
    processes.end(hashing)
    plain = agent.capture("cpu", processes.target("split").pid, 0.3)

    assert not native.summary.top[0].file.endswith(".py")
    assert native.summary.top[0].caller.function == "digest"
    assert all(entry.file.endswith(".py") for entry in plain.summary.top)


def test_work_without_the_gil_counts_as_cpu_but_not_as_gil(either_agent, processes):
    pid = processes.target("contended", "native", favoured=True).pid

    assert either_agent.capture("cpu", pid, 0.5).share("digest") > 0.9
    assert either_agent.capture("gil", pid, 0.5).summary.total < 0.15


def test_an_idle_process_is_an_answer(either_agent, processes):
    captured = either_agent.capture("cpu", processes.target("sleeper").pid, 0.5)

    assert not captured.reply.HasField("error")
    assert list(captured.findings) == ["idle"]
    assert captured.findings["idle"].evidence["threads"][0]["frames"][0]["function"] == "nap"
    assert captured.summary.samples == 0


def test_a_target_that_exits_gives_its_partial_profile(either_agent, processes):
    target = processes.target("split")
    call = either_agent.begin("cpu", target.pid, 60)
    wait_for_cpu_samples(target.pid)
    target.kill()
    captured = either_agent.collect(*call)

    assert captured.summary.quality.partial
    assert "target_exited" in captured.warnings
    assert not captured.reply.cancelled
    assert captured.share("seventy") > 0


def test_sampling_follows_the_target_into_another_program(either_agent, processes):
    code = "import os, sys; print(flush=True); sys.stdin.read(); os.execv(sys.executable, sys.argv[1:])"
    argv = [sys.executable, "-c", code, sys.executable, TARGETS / "split.py"]
    target = processes.start(argv, stdin=PIPE, stdout=PIPE)
    target.stdout.readline()
    call = either_agent.begin("cpu", target.pid, 60)
    first = wait_until_sampling(target.pid)
    target.stdin.close()
    target.stdout.readline()
    wait_for(lambda: process_name(first.pid) != "py-spy", "the first sampler to end")
    wait_for_cpu_samples(target.pid)
    either_agent.cancel(call[0])

    assert either_agent.collect(*call).share("seventy") > 0


def test_an_idle_parent_names_its_busy_children(agent, processes):
    parent = processes.target("busy_parent")
    child = int(parent.ready.split()[0])
    captured = agent.capture("cpu", parent.pid, 0.6)
    findings, (process,) = captured.findings, captured.profile.processes

    assert "idle" in findings
    assert [one["pid"] for one in findings["busy_children"].evidence["children"]] == [child]
    assert [each.python for each in process.children] == [True, False]
    assert process.native_thread_cpu_seconds == 0 and process.other_children_cpu_seconds < 0.02


def check_delegated_work(agent, processes, **options):
    parent = processes.target("delegating")
    (process,) = agent.capture("cpu", parent.pid, 0.7, **options).profile.processes
    child = next(each for each in process.children if each.pid == int(parent.ready))

    assert child.cpu_seconds > 0 and not child.python
    assert process.other_children_cpu_seconds > 0
    assert 0 < process.native_thread_cpu_seconds < process.cpu_seconds
    return child


def test_work_outside_python_is_counted(agent, processes):
    assert "private-job" in check_delegated_work(agent, processes).command


@pytest.mark.long
def test_work_outside_python_is_counted_in_a_tree_and_under_a_policy(agent_with, processes):
    agent = agent_with("--sampler", "py-spy", "--deny-command", "*private-job*")
    assert check_delegated_work(agent, processes, subprocesses=True).command == ""


def test_subprocesses_follows_python_children_as_they_come(agent, processes):
    parent = processes.target("busy_parent")
    child, sleep = map(int, parent.ready.split())
    known = {child, sleep}
    call = agent.begin("cpu", parent.pid, 60, subprocesses=True)
    wait_until_sampling(parent.pid)
    parent.send_signal(signal.SIGUSR1)
    (late,) = wait_for(lambda: {p.pid for p in psutil.Process(parent.pid).children()} - known, "a new child")
    wait_for_cpu_samples(child)
    wait_for_cpu_samples(late)
    agent.cancel(call[0])
    captured = agent.collect(*call)

    assert len(captured.profile.processes) == 3
    assert captured.share("child_work") > 0
    assert captured.share("late_work") > 0
    assert [each.detail[-8:] for each in captured.profile.warnings if each.code == "process_skipped"] == [
        "(sleep)."
    ]


def test_subprocesses_can_start_from_a_shell(agent, processes):
    shell = processes.target("split", prefix=["sh", "-c", '"$@"; true', "sh"], favoured=True)
    captured = agent.capture("cpu", shell.pid, 0.4, subprocesses=True)

    assert captured.share("seventy") > 0
    assert str(TARGETS / "split.py") in captured.profile.processes[0].command


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("gil", {"gil_contention"}),
        ("lock", {"lock_wait"}),
        ("deadlock", {"possible_deadlock"}),
        ("healthy", set()),
    ],
)
def test_contention_is_named_and_a_healthy_pool_is_not(agent, processes, mode, expected):
    captured = agent.capture("wall", processes.target("contended", mode, favoured=True).pid, 1.5)

    assert (
        captured.findings.keys() & {"gil_contention", "gil_held", "lock_wait", "possible_deadlock"}
        == expected
    )
    if "lock_wait" in expected:
        assert captured.findings["lock_wait"].evidence["function"] == "take_turns"


def test_folding_parked_threads_leaves_the_slow_wait(agent, processes):
    captured = agent.capture("wall", processes.target("contended", "waiting").pid, 0.5)
    folded = summarize(narrow(captured.profile, fold_idle=True))

    assert "parked_threads" in captured.findings
    assert captured.share("slow_query") < 0.25
    assert (folded.top[0].function, folded.top[0].self_share) == ("slow_query", 1)


@pytest.mark.parametrize("kind", ["cpu", "stacks"])
def test_hostile_names_arrive_unchanged(either_agent, processes, kind):
    name = "a;b \"c\" 'd' <script>\n\x1b[31m\\ é漢😀"
    captured = either_agent.capture(kind, processes.target("hostile", name, favoured=True).pid, 0.3)

    assert (captured.summary.top[0].function, captured.summary.top[0].file) == (name, f"/app/{name}.py")
    assert captured.profile.processes[0].threads[0].name == name


@pytest.mark.parametrize("kind", ["cpu", "stacks"])
def test_a_name_that_is_not_utf8_does_not_fail_the_capture(agent, processes, kind):
    require(sys.getfilesystemencoding() == "utf-8", "a UTF-8 locale")
    captured = agent.capture(
        kind, processes.target("hostile", os.fsdecode(b"caf\xe9"), favoured=True).pid, 0.3
    )

    assert not captured.error.code, captured.error
    assert captured.share("caf\ufffd") == pytest.approx(1)


def test_subprocesses_names_the_children_that_are_not_python(agent, processes):
    shell = processes.target("sleeper", prefix=["sh", "-c", 'sleep 60 & ("$@"; true); true', "sh"])
    (other,) = (child for child in psutil.Process(shell.pid).children() if not child.children())
    wait_for(lambda: other.name() == "sleep", "the other program to start")

    for kind in ("stacks", "wall"):
        warning = agent.capture(kind, shell.pid, 0.1, subprocesses=True).warnings["process_skipped"]
        assert warning == f"Children that aren't Python are left out: pid {other.pid} (sleep)."


@pytest.mark.long
def test_compiled_code_leads_to_native_frames_that_add_up_by_library(agent, processes):
    pid = processes.target("compressing").pid
    assert agent.capture("cpu", pid, 2).findings["compiled_code"].next_command.endswith("--native")

    captured = agent.capture("cpu", pid, 2, native=True)
    assert "compiled_code" not in captured.findings
    assert not any(entry.function.startswith("0x") for entry in captured.summary.top)
    assert "compiled_code" not in agent.capture("cpu", processes.target("split").pid, 1).findings


@pytest.mark.long
def test_a_native_dumps_states_fit_its_stacks(agent, processes):
    code = (
        "import time\nwhile True:\n time.sleep(0.07); end = time.time() + 0.07\n while time.time() < end: 0"
    )
    pid = processes.start([sys.executable, "-c", code]).pid
    threads = [agent.capture("stacks", pid, native=True).summary.threads[0] for _ in range(20)]

    # A thread that has woken, and waits for a core, is active in its sleep.
    at_work = [thread for thread in threads if not any("sleep" in f.function for f in thread.frames)]
    assert at_work
    assert sum(not thread.active for thread in at_work) <= 1


@pytest.mark.long
def test_gevents_idle_pool_is_not_a_lock_wait(agent, processes):
    code = "import gevent; gevent.get_hub().threadpool.apply(len, ([],)); print(flush=True); gevent.sleep(60)"
    target = processes.start([sys.executable, "-c", code], stdout=subprocess.PIPE, bufsize=0)
    read_line(target)

    for kind in ("cpu", "wall", "stacks"):
        assert not {"lock_wait", "possible_deadlock"} & agent.capture(kind, target.pid, 1.5).findings.keys()
