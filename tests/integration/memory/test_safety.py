"""The target keeps running, whatever happens to the capture."""

import os
import signal
import struct
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from fleetprof_protos.v1 import reporter_pb2 as pb
from support.cgroups import limited_cgroup
from support.compiler import compile_library
from support.lone_agent import LoneAgent
from support.processes import Processes, read_line, require_program
from support.tracing import (
    capture_file_of,
    evaluate,
    has_hooks,
    is_tracing,
    start_leaker,
    status_of,
    tracer_of,
    wait_until_attaching,
    wait_until_started,
    was_injected,
)
from support.waiting import wait_for


@pytest.fixture(scope="module")
def short_timeout_agent():
    require_program("gdb")
    with Processes() as started, LoneAgent(started, "--allow-memory", "--attach-timeout", "1") as agent:
        yield agent


def start_blocked(processes, how, *arguments):
    return processes.target("blocked", how, *arguments, stdin=subprocess.PIPE, stderr=subprocess.STDOUT)


def assert_continues(blocked):
    wait_for(lambda: not tracer_of(blocked.pid), "gdb to detach")
    blocked.stdin.write(b"x")
    assert read_line(blocked) == "woke 1000"
    wait_for(lambda: status_of(blocked.pid, "Threads") == "1", "our thread to end")
    assert not is_tracing(blocked.pid)
    assert blocked.poll() is None


def test_a_blocked_target_survives_an_attach_timeout(short_timeout_agent, processes):
    blocked = start_blocked(processes, "holding_the_gil")
    captured = short_timeout_agent.capture("memory", blocked.pid)
    assert captured.error.code == "attach_timeout"
    assert captured.reply.HasField("paused_seconds")
    assert_continues(blocked)


def test_a_target_in_an_endless_c_loop_is_not_injected(short_timeout_agent, processes, tmp_path):
    lock = tmp_path / "lock"
    lock.write_bytes(bytes(4))
    blocked = start_blocked(processes, "in_a_c_loop", lock)
    unlocked = int(read_line(blocked))
    spun = psutil.Process(blocked.pid).cpu_times().user
    wait_for(lambda: psutil.Process(blocked.pid).cpu_times().user > spun + 0.02, "it to spin")
    assert short_timeout_agent.capture("memory", blocked.pid).error.code == "attach_timeout"
    assert not was_injected(blocked.pid)
    with lock.open("r+b") as file:
        file.write(struct.pack("i", unlocked))
    assert_continues(blocked)


def test_a_call_that_waits_for_one_of_the_targets_locks_is_abandoned(agent, processes, tmp_path):
    source = """#include <unistd.h>
        __attribute__((constructor)) void f(void) { char c; write(1, "in\\n", 3); read(0, &c, 1); }"""
    blocked = start_blocked(processes, "holding_the_loaders_lock", compile_library(source, tmp_path))
    assert read_line(blocked) == "in"
    assert agent.capture("memory", blocked.pid).error.code == "attach_timeout"
    assert_continues(blocked)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the fault is gdb's on x86-64")
@pytest.mark.long
def test_a_gdb_that_cannot_write_vector_registers_still_uses_a_sleeping_thread(
    own_agent, processes, tmp_path
):
    # Simulates gdb before 14 on a processor with AMX, where PTRACE_SETREGSET of NT_X86_XSTATE fails.
    source = """#include <dlfcn.h>
        #include <errno.h>
        #include <unistd.h>
        long ptrace(int request, int pid, long address, long data) {
            if (request == 0x4205 && address == 0x202) { unlink(MARK); errno = EFAULT; return -1; }
            return ((long (*)(int, int, long, long)) dlsym(RTLD_NEXT, "ptrace"))(request, pid, address, data);
        }"""
    mark, gdb = tmp_path / "never-refused", tmp_path / "gdb"
    mark.touch()
    library = compile_library(f'#define _GNU_SOURCE\n#define MARK "{mark}"\n{source}', tmp_path)
    gdb.write_text(f'#!/bin/sh\nLD_PRELOAD={library} exec {require_program("gdb")} "$@"\n')
    gdb.chmod(0o755)
    blocked = start_blocked(processes, "asleep")
    syscall = Path(f"/proc/{blocked.pid}/syscall")
    in_read = wait_for(lambda: (fields := syscall.read_text().split())[0] == "0" and fields, "it to read")
    # Leftovers below the stack pointer look like frames to gdb.
    with open(f"/proc/{blocked.pid}/mem", "r+b") as memory:
        os.pwrite(memory.fileno(), b"\x11" * 300, int(in_read[-2], 16) - 300)
    with own_agent("--gdb", gdb) as agent:
        captured = agent.capture("memory", blocked.pid, 0.1)
    assert captured.result, captured.error
    assert not mark.exists()
    assert_continues(blocked)


def test_a_blocked_target_survives_a_cancel_during_attach(agent, processes):
    blocked = start_blocked(processes, "holding_the_gil")
    profiling_id, call = agent.begin("memory", blocked.pid)
    wait_until_attaching(blocked.pid)
    agent.cancel(profiling_id)
    captured = agent.collect(profiling_id, call)
    assert captured.reply.cancelled
    assert not captured.result
    assert_continues(blocked)


def test_a_sigkill_of_the_agents_group_harms_no_target_during_attach_or_tracing(own_agent, processes):
    traced, blocked = start_leaker(processes, "spike"), start_blocked(processes, "holding_the_gil")
    with own_agent() as agent:
        _, tracing = agent.begin("memory", traced.pid, 600)
        wait_until_started(traced)
        _, attaching = agent.begin("memory", blocked.pid)
        wait_until_attaching(blocked.pid)
        os.killpg(agent.process.pid, signal.SIGKILL)
        assert tracing.exception()
        assert attaching.exception()

    wait_for(lambda: status_of(traced.pid, "Threads") == "1", "tracing to end")
    assert not is_tracing(traced.pid)
    assert not has_hooks(traced)

    wait_for(lambda: not tracer_of(blocked.pid), "gdb to detach")
    blocked.stdin.write(b"x")
    # memray's injector may first print an error, because the agent is gone.
    wait_for(lambda: read_line(blocked) == "woke 1000", "the target to continue")
    wait_for(lambda: status_of(blocked.pid, "Threads") == "1", "our thread to end")
    assert blocked.poll() is None


def test_gdb_detaches_cleanly_when_the_whole_unit_gets_sigterm(own_agent, processes):
    blocked = start_blocked(processes, "holding_the_gil")
    with own_agent() as agent:
        begun = agent.begin("memory", blocked.pid)
        wait_until_attaching(blocked.pid)
        # Signal every process, as systemd does by default, starting with gdb.
        for pid in filter(None, [tracer_of(blocked.pid)]):
            os.kill(pid, signal.SIGTERM)
        for process in [*psutil.Process(agent.process.pid).children(recursive=True), agent.process]:
            try:
                process.terminate()
            except psutil.NoSuchProcess:
                continue
        assert agent.collect(*begun).error.code == "agent_restarted"
        release = pb.ReleaseResultsRequest(profiling_ids=begun[:1])
        agent.stub.ReleaseResults.future(release, metadata=agent.metadata).exception()
        assert agent.process.wait(30) == 0
    assert not tracer_of(blocked.pid)
    assert_continues(blocked)


def test_a_signal_that_comes_during_attach_still_wakes_the_target(agent, processes):
    blocked = start_blocked(processes, "asleep")
    begun = agent.begin("memory", blocked.pid, 0.1)
    wait_until_attaching(blocked.pid)
    blocked.send_signal(signal.SIGUSR1)
    assert read_line(blocked, 20) == "signalled"
    assert agent.collect(*begun).result
    assert_continues(blocked)


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(7)", 7), ("os.kill(os.getpid(), 9)", -9)])
def test_a_target_can_exit_mid_capture_and_its_data_is_kept(agent, processes, ending, status):
    leaker = start_leaker(processes, "idle")
    begun = agent.begin("memory", leaker.pid, 600, leaks=True)
    wait_until_started(leaker)
    evaluate(leaker, "len([leak() for _ in range(30)])")
    leaker.stdin.write(ending.encode() + b"\n")
    assert leaker.wait(30) == status
    captured = agent.collect(*begun)
    assert captured.summary.top[0].function == "leak"
    assert captured.summary.top[0].self_value == pytest.approx(3_000_000, rel=0.05)
    assert captured.summary.quality.partial
    assert ("OOM killer" in captured.warnings["target_exited"]) == (status < 0)


@pytest.mark.ci
def test_a_child_forked_during_a_capture_is_not_traced_and_can_be_profiled(agent, processes):
    leaker = start_leaker(processes, "spike")
    profiling_id, call = agent.begin("memory", leaker.pid, 600)
    wait_until_started(leaker)
    assert has_hooks(leaker)
    # From here on the parent waits, and the child answers.
    child = evaluate(leaker, "os.wait() if os.fork() else os.getpid()")
    assert not has_hooks(leaker)
    agent.cancel(profiling_id)
    assert agent.collect(profiling_id, call).result
    assert agent.capture("memory", child, 0.2).summary.top[0].function == "spike"


def test_the_capture_file_is_private_capped_and_nameless(own_agent, processes, tmp_path):
    leaker = start_leaker(processes, "idle")
    with own_agent("--max-capture-bytes", "100000", env={"TMPDIR": tmp_path}) as agent:
        begun = agent.begin("memory", leaker.pid, 600)
        wait_until_started(leaker)
        file = capture_file_of(leaker.pid)
        assert (file.stat().st_mode & 0o777, file.stat().st_nlink) == (0o600, 0)
        assert not list(tmp_path.iterdir())
        evaluate(leaker, "len([churn() for _ in range(3)])")
        captured = agent.collect(*begun)
    assert "--max-capture-bytes" in captured.warnings["capture_too_large"]
    assert captured.summary.quality.partial


def test_a_start_that_fails_halfway_leaves_no_hooks(agent, processes):
    leaker = start_leaker(processes, "idle")
    # memray can't encode the name of this frame, in which the target waits for a line.
    waiting = "print(0, flush=True) or sys.stdin.readline()"
    evaluate(leaker, f"eval(compile({waiting!r}, 'a\\udcff.py', 'eval'))")
    assert agent.capture("memory", leaker.pid).error.code == "profiler_failed"
    assert evaluate(leaker, "") == "\n"
    assert not has_hooks(leaker)
    assert not is_tracing(leaker.pid)


def test_a_thread_that_blocks_faults_is_not_borrowed_and_keeps_its_handler(short_timeout_agent, processes):
    leaker = start_leaker(processes, "idle")
    evaluate(
        leaker,
        "__import__('faulthandler').enable(), __import__('signal').pthread_sigmask(0, [11]) and 0 or 0",
    )
    handlers = status_of(leaker.pid, "SigCgt")
    assert short_timeout_agent.capture("memory", leaker.pid).error.code == "attach_timeout"
    assert status_of(leaker.pid, "SigCgt") == handlers


def test_a_stopped_target_is_refused(agent, processes):
    leaker = start_leaker(processes, "idle")
    leaker.send_signal(signal.SIGSTOP)
    wait_for(lambda: status_of(leaker.pid, "State") == "T", "it to stop")
    error = agent.capture("memory", leaker.pid).error
    assert (error.code, "is stopped" in error.detail) == ("target_unsafe", True)
    assert status_of(leaker.pid, "State") == "T"
    assert not was_injected(leaker.pid)


def test_a_traced_target_is_refused(agent, processes):
    leaker = start_leaker(processes, "idle")
    argv = ["gdb", "-nx", "--readnever", "-iex=set auto-solib-add off", "-p", leaker.pid]
    gdb = processes.start(argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_for(lambda: tracer_of(leaker.pid), "gdb to attach")
    error = agent.capture("memory", leaker.pid).error
    assert (error.code, f"traced by pid {gdb.pid}" in error.detail) == ("target_unsafe", True)


@pytest.fixture
def small_cgroup():
    with limited_cgroup("memory", "32M", "memory.limit_in_bytes") as folder:
        yield folder


def test_a_target_near_its_memory_limit_is_refused(agent, small_cgroup, processes):
    leaker = start_leaker(processes, "idle")
    (small_cgroup / "cgroup.procs").write_text(str(leaker.pid))
    error = agent.capture("memory", leaker.pid).error
    assert (error.code, "memory limit" in error.detail) == ("target_unsafe", True)
    assert not was_injected(leaker.pid)


@pytest.mark.long
def test_the_workers_of_a_service_are_paused_one_at_a_time(agent, processes):
    pids = [start_leaker(processes, "idle").pid for _ in range(3)]
    begun = [agent.begin("memory", pid, 0.1, in_batch=True) for pid in pids]
    while not all(call.done() for _, call in begun):
        # One pass could see a target just before gdb detaches, and the next just after it attaches.
        first, second = ({pid for pid in pids if tracer_of(pid)} for _ in range(2))
        assert len(first & second) <= 1
        time.sleep(0.002)
    assert all(agent.collect(*one).result for one in begun)


@pytest.mark.ci
def test_reading_has_a_deadline_of_its_own(own_agent, processes):
    leaker = start_leaker(processes, "idle")
    with own_agent("--read-timeout", "0.01") as agent:
        error = agent.capture("memory", leaker.pid, 0.1).error
    assert (error.code, "--read-timeout" in error.remedy) == ("profiler_failed", True)
    assert not has_hooks(leaker)
