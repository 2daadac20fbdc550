"""Our own sampler against targets whose right answer is known."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from fleetprof.profile.samples import NO_FRAME
from fleetprof_workers.probe.cpython.code import MAX_NAME_LENGTH
from fleetprof_workers.probe.linux import procfs
from support.cgroups import limited_cgroup
from support.compiler import compile_c
from support.processes import descendants_named, read_line, require, script
from support.pythons import builds, python_of
from support.samplers import wait_until_sampling
from support.stack_zoo import check_locals, start_zoo
from support.waiting import wait_for

ONE_CORE = ["taskset", "-c", min(os.sched_getaffinity(0))]


def stacks_by_name(captured):
    assert captured.summary, captured.error
    return {
        thread.name: [thread.thread_id, [[frame.function, frame.file, frame.line] for frame in thread.frames]]
        for thread in captured.summary.threads
    }


def functions(captured):
    """Of each sample's stack, outermost first, with the count of samples."""
    profile = captured.profile
    return [
        ([frame.function for frame in profile.frames_of(run.stack)], run.samples) for run in profile.totals()
    ]


@pytest.mark.parametrize("build", builds())
def test_a_dump_equals_the_targets_own_view(agent, processes, build):
    target, own_view = start_zoo(processes, build)
    captured = agent.capture("stacks", target.pid)
    dumped = stacks_by_name(captured)

    assert (captured.summary.quality.sampler, captured.warnings) == ("builtin", {})
    assert captured.reply.process.python.startswith(build.rstrip("t") + ".")
    assert dumped.pop("MainThread")[0] == target.pid
    assert dumped == own_view
    assert len(dumped["recursion"][1]) > 5000


@pytest.mark.parametrize("build", builds(free_threaded=False, quick=()))
def test_a_dump_equals_py_spys(agent, processes, build):
    # py-spy can't read a stack of more than 4,096 frames.
    pid = start_zoo(processes, build, 100)[0].pid
    ours = stacks_by_name(agent.capture("stacks", pid))
    argv = [script("py-spy"), "dump", "--json", "--full-filenames", "--pid", str(pid)]
    theirs = {
        thread["os_thread_id"]: [
            [frame["name"], frame["filename"], frame["line"]] for frame in thread["frames"]
        ]
        for thread in json.loads(subprocess.check_output(argv))
    }

    for name in ours.keys() - {"MainThread"}:
        thread_id, frames = ours[name]
        # From 3.13, py-spy also shows the frame that CPython puts under a call of `__init__`.
        assert frames == [frame for frame in theirs[thread_id] if frame != ["__init__", "__init__", 0]], name


@pytest.mark.parametrize("build", builds())
def test_local_variables_are_shown_within_limits(locals_agent, processes, build):
    pid = start_zoo(processes, build, 1)[0].pid
    threads = locals_agent.capture("stacks", pid, locals=True).summary.threads
    (found,) = [
        frame.locals for thread in threads for frame in thread.frames if frame.function == "with_locals"
    ]

    check_locals(found, password='"***"')


def test_a_name_that_is_too_long_is_shortened(agent, processes):
    (thread,) = agent.capture("stacks", processes.target("hostile", "n" * 100_000).pid).summary.threads

    assert thread.frames[0].function == thread.name == "n" * (MAX_NAME_LENGTH - 1) + "…"


@pytest.mark.ci
@pytest.mark.parametrize("build", ["3.10", "3.11"])
def test_a_child_forked_in_c_has_its_own_thread_only(agent, processes, build):
    pid = int(processes.target("odd", "c_fork", python=python_of(build), favoured=True).ready)
    captured = agent.capture("cpu", pid, 1, rate=400)

    assert [(t.thread_id, t.name) for t in agent.capture("stacks", pid).summary.threads] == [
        (pid, "MainThread")
    ]
    assert captured.share("compute") > 0.85


def test_a_process_whose_main_thread_has_exited_is_listed_and_read(agent, processes):
    pid = processes.target("odd", "main_thread_gone").pid
    wait_for(lambda: procfs.stat(pid, pid).is_dead, "the main thread to exit")

    assert agent.listing()[pid].command.endswith("odd.py main_thread_gone")
    assert [thread.name for thread in agent.capture("stacks", pid).summary.threads] == ["survivor"]
    assert agent.capture("wall", pid, 0.3).share("serve") == pytest.approx(1)


@pytest.mark.ci
@pytest.mark.parametrize(
    ("mode", "callers"), [("idle_interpreter", ["serve"]), ("busy_interpreter", ["inside"])]
)
def test_a_second_interpreter_hides_nothing(agent, processes, mode, callers):
    pid = processes.target("odd", mode, python=python_of("3.14")).pid
    (thread,) = agent.capture("stacks", pid).summary.threads
    captured = agent.capture("wall", pid, 0.2)

    assert {mode, *callers} <= {frame.function for frame in thread.frames}
    assert thread.frames[-2].function == mode
    assert [captured.share(name) for name in (mode, *callers)] == pytest.approx([1, 1])


def build_embedding(folder, *flags):
    """A program that runs Python, as uWSGI does, under a name that doesn't say so."""
    source = (
        "int Py_BytesMain(int, char **); int main(int n, char **words) { return Py_BytesMain(n, words); }"
    )
    return compile_c(source, folder / "server", *flags, "-s")


def test_an_embedded_library_that_was_replaced_on_disk_is_read(agent, processes, tmp_path):
    ask = "import sysconfig as s; print('{LIBDIR}/libpython{LDVERSION}.so.1.0'.format(**s.get_config_vars()))"
    python = python_of("3.14")
    library = Path(subprocess.check_output([python, "-c", ask], text=True).strip())
    copy = shutil.copy(require(library.exists() and library, "a shared libpython"), tmp_path)
    program = build_embedding(tmp_path, copy, f"-Wl,-rpath,{tmp_path}")
    pid = processes.target("sleeper", python=program, env={"PYTHONHOME": python.parents[1]}).pid
    for path in (copy, program):
        os.unlink(path)
        Path(path).write_text("an upgrade")

    captured = agent.capture("wall", pid, 0.1)
    assert (captured.summary.quality.sampler, captured.share("nap")) == ("builtin", 1)


@pytest.mark.ci
def test_threads_that_live_for_milliseconds_get_their_share(agent, processes):
    pid = processes.target("odd", "short_threads", favoured=True).pid
    captured = agent.capture("cpu", pid, 3, rate=400)

    assert captured.share("brief") == pytest.approx(captured.share("steady"), abs=0.15)
    assert captured.summary.total == pytest.approx(captured.profile.processes[0].cpu_seconds, rel=0.01)


def test_a_thread_without_python_code_counts_for_its_cpu_time(agent, processes):
    pid = processes.target("odd", "native_thread", favoured=True).pid
    captured = agent.capture("cpu", pid, 0.5)

    assert captured.share(NO_FRAME.function) > 0.95
    assert len(agent.capture("stacks", pid).summary.threads) == 1


@pytest.mark.parametrize("build", builds())
def test_freed_code_does_not_keep_its_name(agent, processes, build):
    pid = processes.target("odd", "fresh_code", python=python_of(build)).pid
    stacks = [names for names, _ in functions(agent.capture("wall", pid, 0.5, rate=500))]
    calls = [(names[-3].rpartition(".")[2], names[-1]) for names in stacks if names[-1][4:6] == "_0"]

    assert len({function for _, function in calls}) > 20
    assert [(caller, function) for caller, function in calls if not function.startswith(caller)] == []


@pytest.mark.parametrize("shares_the_core", [False, True])
@pytest.mark.ci
def test_waiting_for_a_core_is_blamed_on_no_line(agent, start_agent, processes, shares_the_core):
    agent = start_agent(prefix=ONE_CORE) if shares_the_core else agent
    for _ in range(2):
        processes.target("split", prefix=ONE_CORE)
    pid = processes.target("bursty", prefix=ONE_CORE).pid
    captured = agent.capture("cpu", pid, 2.5, rate=400)

    # py-spy puts 18 to 75% there. With some 200 samples, the bound must allow for chance.
    assert captured.share("nap") < 0.12
    assert captured.summary.total == pytest.approx(captured.profile.processes[0].cpu_seconds, rel=0.01)
    assert "waited" in captured.findings["cpu_starved"].detail


@pytest.fixture
def throttled():
    """A cgroup with a twentieth of a core, which it uses up soon even on crowded cores."""
    with limited_cgroup("cpu", "5000", "cpu.cfs_quota_us") as folder:
        yield folder


def test_a_cpu_limit_is_named(throttled, agent, processes):
    pid = processes.target("split").pid
    (throttled / "cgroup.procs").write_text(str(pid))
    captured = agent.capture("cpu", pid, 1)

    assert "CPU limit throttled it" in captured.findings["cpu_starved"].detail
    assert captured.summary.total < 0.1


def test_only_the_threads_that_run_are_touched(agent, processes):
    pid = processes.target("crowd", 4, 100, 3).pid

    def switches():
        return {
            tid: procfs.status(pid, tid)["voluntary_ctxt_switches"]
            for tid in procfs.thread_ids(pid)
            if tid != pid
        }

    # The last of them may still be on their way to sleep.
    wait_for(
        lambda: all(
            t.wait_channel and "sleep" in t.wait_channel
            for t in agent.capture("stacks", pid).summary.threads[1:]
        ),
        "the threads to park",
    )
    before = switches()
    captured = agent.capture("wall", pid, 0.5)

    assert switches() == before
    assert captured.share("parked") == pytest.approx(100 / 101, abs=0.005)
    assert captured.summary.total == pytest.approx(101 * captured.profile.elapsed, rel=0.02)


def test_a_parked_thread_that_wakes_is_followed(agent, processes):
    target = processes.target("odd", "wakes_one")
    call = agent.begin("wall", target.pid, 60)
    wait_until_sampling(target.pid, 60)
    target.send_signal(signal.SIGUSR1)
    read_line(target)
    wait_until_sampling(target.pid, 30)
    agent.cancel(call[0])
    profile = agent.collect(*call).profile

    (woken,) = [thread for _, thread in profile.threads() if thread.name == "woken"]
    leaves = [profile.frames_of(run.stack)[-1].function for run in woken.runs]
    assert (leaves[0], leaves[-1]) == ("Condition.wait", "compute")


def test_kind_gil_says_when_there_is_none(agent, processes):
    captured = agent.capture("gil", processes.target("split", python=python_of("3.14t")).pid, 0.1)

    assert (captured.summary.samples, list(captured.warnings)) == (0, ["gil_disabled"])


def test_readers_are_not_listed_as_processes_to_profile(agent, processes):
    agent.capture("stacks", processes.target("sleeper").pid)
    readers = {each.pid for each in descendants_named(agent.process.pid, "fp-read")}

    assert len(readers) >= 2
    assert readers.isdisjoint(agent.listing())
