"""What is different before Python 3.11: no exported version, no kernel thread ids, and reused frames."""

import json
import os
import shutil
import subprocess

import psutil
import pytest

from support.compiler import compile_c
from support.processes import read_line, require, require_program, require_root
from support.pythons import python_of, versions

OLD = [each for each in versions(quick=["3.10"]) if each.values[0] in ("3.8", "3.9", "3.10")]
CONFIGURATION = "import json, sysconfig; print(json.dumps(sysconfig.get_config_vars()))"
EMBEDDING = "int Py_BytesMain(int, char **); int main(int n, char **words) { return Py_BytesMain(n, words); }"
# The C library gives the new thread the `pthread_t` of the one that the fork left behind.
THREAD_AFTER_FORK = """
import ctypes, os, threading, time
def left_behind(): time.sleep(600)
def new(): print(os.getpid(), threading.get_ident() == old.ident, flush=True) or time.sleep(600)
old = threading.Thread(target=left_behind, daemon=True)
old.start()
time.sleep(0.05)
if ctypes.PyDLL(None).fork() == 0:
    threading.Thread(target=new).start()
time.sleep(600)
"""
# `leaf` has one frame object, which each of many callers uses in turn.
ONE_FRAME_FOR_ALL = """
def leaf():
    for _ in range(2000): pass
def down(depth): return down(depth - 1) if depth else leaf()
for number in range(40):
    exec(f"def outer_{number}(): inner_{number}()\\ndef inner_{number}(): down({number})")
print(flush=True)
while True:
    for number in range(40): globals()[f"outer_{number}"]()
"""


def started(processes, version, code):
    target = processes.start([python_of(version), "-c", code], stdout=subprocess.PIPE, bufsize=0)
    return target.pid, read_line(target)


@pytest.mark.parametrize("version", OLD)
def test_a_stripped_and_deleted_program_that_embeds_it_is_read(agent, processes, tmp_path, version):
    python = python_of(version)
    settings = json.loads(subprocess.check_output([python, "-c", CONFIGURATION]))
    library = "{LIBDIR}/libpython{LDVERSION}.so.1.0".format(**settings)
    copy = shutil.copy(require(os.path.exists(library) and library, "a shared libpython"), tmp_path)
    program = compile_c(EMBEDDING, tmp_path / "server", copy, f"-Wl,-rpath,{tmp_path}", "-s")
    pid = processes.target("sleeper", python=program, env={"PYTHONHOME": settings["prefix"]}).pid
    os.unlink(copy)
    os.unlink(program)

    captured = agent.capture("wall", pid, 0.1)
    assert (captured.summary.quality.sampler, captured.share("nap")) == ("builtin", 1)
    assert captured.reply.process.python == settings["py_version"]


@pytest.mark.parametrize("version", OLD)
def test_threads_in_a_pid_namespace_have_their_own_stacks(agent, processes, version):
    require_root()
    prefix = [require_program("unshare"), "--pid", "--fork", "--kill-child"]
    outer = processes.target("crowd", 4, 2, 1, python=python_of(version), prefix=prefix)
    captured = agent.capture("stacks", psutil.Process(outer.pid).children()[0].pid)

    parked = {each.thread_id: each.frames[0].function == "parked" for each in captured.summary.threads}
    assert (captured.summary.quality.sampler, parked) == ("builtin", {1: False, 2: True, 3: True})


@pytest.mark.parametrize("version", OLD)
def test_a_new_thread_does_not_inherit_the_stack_of_one_that_a_fork_left_behind(agent, processes, version):
    pid, is_reused = started(processes, version, THREAD_AFTER_FORK)[1].split()
    _, thread = agent.capture("stacks", int(pid)).summary.threads

    assert is_reused == "True"
    assert [frame.function for frame in thread.frames] == ["new", "run", "_bootstrap_inner", "_bootstrap"]


@pytest.mark.parametrize("version", OLD)
def test_a_reused_frame_has_the_callers_of_its_own_moment(agent, processes, version):
    pid, _ = started(processes, version, ONE_FRAME_FOR_ALL)
    profile = agent.capture("wall", pid, 0.6, rate=500).profile
    stacks = [[frame.function for frame in profile.frames_of(run.stack)] for run in profile.totals()]
    in_leaf = [names for names in stacks if names[-1] == "leaf"]

    assert len(in_leaf) > 20
    for names in in_leaf:
        number = int(names[1].removeprefix("outer_"))
        assert names[2:] == [f"inner_{number}", *["down"] * (number + 1), "leaf"]
