"""The contents of a memory profile."""

import importlib.util
import re
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import httpx
import memray
import psutil
import pytest

from fleetprof.profile.tables.growth import POOLS
from fleetprof_protos.v1 import reporter_pb2 as pb
from support.lone_agent import LoneAgent
from support.processes import TARGETS
from support.tracing import (
    evaluate,
    has_hooks,
    is_tracing,
    line_marked,
    start_leaker,
    wait_until_started,
    wait_until_tracing,
    was_injected,
)
from support.waiting import wait_for


@pytest.fixture
def gunicorn(processes, tmp_path):
    """One sync worker, in a virtual environment that has gunicorn and nothing else."""
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    site = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "venv"}))
    for name in ("gunicorn", "packaging"):
        (site / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)
    assert subprocess.run([python, "-c", "import memray"], capture_output=True).returncode == 1
    with socket.create_server(("127.0.0.1", 0)) as listener:
        argv = [python, "-m", "gunicorn", "--bind", f"fd://{listener.fileno()}", "--chdir", TARGETS]
        argv += ["--log-level", "warning", "--timeout", "120", "leaky_site"]
        processes.start(
            argv, pass_fds=[listener.fileno()], env={"HOME": tmp_path, "XDG_RUNTIME_DIR": tmp_path}
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        client.worker, client.site = int(client.get("/").text), site
        yield client


def test_a_gunicorn_workers_leak_is_on_top_at_its_true_size(agent, gunicorn):
    installed = sorted(gunicorn.site.iterdir())
    idle = agent.capture("memory", gunicorn.worker, 0.1)
    assert idle.result, idle.error
    assert idle.summary.total < 100_000

    began = time.monotonic()
    profiling_id, call = agent.begin("memory", gunicorn.worker, 60, leaks=True)
    wait_until_tracing(gunicorn.worker)
    for _ in range(100):
        assert int(gunicorn.get("/leak").text) == gunicorn.worker
    agent.cancel(profiling_id)
    captured = agent.collect(profiling_id, call)

    top = captured.summary.top[0]
    assert (top.function, top.line) == ("remember", line_marked("leaky_site", "the leaking line"))
    assert top.self_value == pytest.approx(100 * 200_000, rel=0.05)
    assert top.self_share > 0.95
    assert "leak" in captured.findings
    use = captured.summary.memory
    assert use.measure == "leaks"
    assert use.rss_after - use.rss_before == pytest.approx(100 * 200_000, rel=0.3)
    # The cancel ended it early, and kept the data.
    assert captured.reply.cancelled
    assert captured.summary.quality.partial
    assert set(captured.warnings) == {"stopped_early"}
    assert 0 < captured.reply.paused_seconds < time.monotonic() - began - captured.profile.elapsed
    assert b"flamegraph report (memory leaks)" in captured.result.attachment("memray-flamegraph")
    assert sorted(gunicorn.site.iterdir()) == installed


@pytest.mark.ci
def test_methods_of_one_name_are_told_apart(agent, processes):
    top = agent.capture("memory", processes.target("two_adds").pid, 0.3, leaks=True).summary.top
    assert [each.function for each in top[:2]] == ["Cache.add", "Audit.add.<locals>.<lambda>"]


def test_the_peak_is_the_default_and_comes_with_memrays_own_formats(agent, processes, tmp_path):
    leaker = start_leaker(processes, "spike", "--password=hunter2")
    captured = agent.capture("memory", leaker.pid, 0.5)

    top = captured.summary.top[0]
    assert (top.function, top.line) == ("spike", line_marked("leaker", "the peak"))
    assert top.self_value == pytest.approx(5_000_000, rel=0.01)
    assert (captured.profile.unit, captured.summary.memory.measure) == ("bytes", "peak")
    assert not captured.summary.quality.partial
    assert not captured.warnings
    assert {frame.file for frame in captured.profile.frames} <= {str(TARGETS / "leaker.py"), ""}

    raw = captured.result.attachment("memray")
    (tmp_path / "capture.bin").write_bytes(raw)
    with memray.FileReader(tmp_path / "capture.bin") as reader:
        assert reader.metadata.peak_memory == pytest.approx(5_000_000, rel=0.05)
        assert "leaker.py spike" in reader.metadata.command_line
    assert b"hunter2" not in raw
    for name in ("flamegraph", "table"):
        page = captured.result.attachment(f"memray-{name}").decode()
        assert f"<title>memray - {name} report</title>" in page
        assert "leaker.py" in page
        assert "hunter2" not in page
        assert not re.search(r"<(script|link)[^>]* (src|href)=\"http", page)


def test_a_target_that_runs_native_code_is_traced_with_native_frames(agent, processes):
    # It is almost always inside a library, as numerical programs are.
    target = processes.target("compressing")
    captured = agent.capture("memory", target.pid, 0.3, native=True)
    assert not captured.warnings
    largest = max(captured.profile.totals(), key=lambda run: run.weight)
    functions = [frame.function for frame in captured.profile.frames_of(largest.stack)]
    assert "squeeze" in functions[1:-1]


@pytest.mark.ci
def test_small_objects_cause_a_warning_and_trace_python_allocators_finds_them(agent, processes):
    leaker = start_leaker(processes, "idle")

    def profile(**options):
        profiling_id, call = agent.begin("memory", leaker.pid, 60, leaks=True, **options)
        wait_until_started(leaker)
        evaluate(leaker, "len([small_objects() for _ in range(10)])")
        agent.cancel(profiling_id)
        return agent.collect(profiling_id, call)

    pooled = profile()
    assert "trace_python_allocators" in pooled.warnings["unexplained_growth"]
    assert (pooled.summary.top[0].function, pooled.summary.top[0].caller) == (POOLS.function, None)
    assert "leak" not in pooled.findings
    assert pooled.findings["memory_elsewhere"].next_command.endswith("--leaks --trace-python-allocators")
    traced = profile(trace_python_allocators=True)
    assert "unexplained_growth" not in traced.warnings
    assert traced.summary.top[0].line == line_marked("leaker", "the small objects")
    assert traced.summary.samples > 60_000


def test_growth_that_no_allocation_explains_causes_a_warning(agent, processes):
    leaker = start_leaker(processes, "idle")
    evaluate(leaker, "kept.append(__import__('mmap').mmap(-1, 2**25, flags=2))")
    profiling_id, call = agent.begin("memory", leaker.pid, 60)
    wait_until_started(leaker)
    evaluate(leaker, "len([kept[0].write(b'x' * 4096) for _ in range(8192)])")
    agent.cancel(profiling_id)
    warning = agent.collect(profiling_id, call).warnings["unexplained_growth"]
    assert "RSS grew by" in warning
    assert "trace_python_allocators" in warning


@pytest.mark.parametrize(
    "in_a_row", [pytest.param(1, marks=pytest.mark.ci), pytest.param(10, marks=pytest.mark.long)]
)
def test_repeated_and_concurrent_captures_leave_the_target_unchanged(agent, processes, in_a_row):
    leaker = start_leaker(processes, "spike", stderr=subprocess.PIPE)
    process = psutil.Process(leaker.pid)
    for _ in range(in_a_row):
        captured = agent.capture("memory", leaker.pid, 0.1)
        assert captured.result, captured.error
    for begun in [agent.begin("memory", leaker.pid, 0.3) for _ in range(2)]:
        captured = agent.collect(*begun)
        assert captured.summary.top[0].function == "spike"
        assert not captured.summary.quality.partial

    wait_for(lambda: process.num_threads() == 1, "our thread to end")
    # The standard three, and a pipe that libunwind keeps.
    assert process.num_fds() <= 5
    assert not is_tracing(leaker.pid)
    state = "sys.getswitchinterval(), [name for name in sys.modules if 'memray' in name]"
    assert evaluate(leaker, state) == (0.005, [])
    assert not has_hooks(leaker)
    assert evaluate(leaker, "(t := __import__('threading')).current_thread() is t.main_thread()")
    # py-spy still works, although some of the target's libraries now have no file.
    assert agent.capture("stacks", leaker.pid, native=True).summary.threads
    leaker.stdin.write(b"sys.exit()\n")
    assert leaker.communicate(timeout=30) == (b"", b"")
    assert leaker.returncode == 0
    assert "_memray" not in Path(f"/proc/{agent.process.pid}/maps").read_text()


@pytest.mark.ci
def test_a_result_over_the_limit_loses_its_largest_attachments_and_not_its_profile(agent, processes):
    leaker = start_leaker(processes, "spike")
    captured = agent.capture("memory", leaker.pid, 0.2, max_result_bytes=100_000)
    assert captured.summary.top[0].function == "spike"
    assert captured.result.attachment("memray-flamegraph") is None
    assert captured.result.attachment("memray")
    assert "attachment_dropped" in captured.warnings


def test_memory_profiles_are_off_by_default(processes):
    leaker = start_leaker(processes, "idle")
    with LoneAgent(processes) as agent:
        error = agent.capture("memory", leaker.pid).error
    assert error.code == "kind_not_allowed"
    assert "--allow-memory" in error.remedy
    assert not was_injected(leaker.pid)


def test_doctor_says_whether_it_would_work_and_injects_nothing(agent, processes):
    leaker = start_leaker(processes, "idle")
    reply = agent.stub.Diagnose(pb.DiagnoseRequest(pid=leaker.pid), metadata=agent.metadata)
    checks = {check.name: check for check in reply.checks}
    assert [checks[name].status for name in ("gdb", "memray", "memory")] == ["ok"] * 3
    assert f"{sys.version_info[0]}.{sys.version_info[1]}" in checks["memray"].detail
    assert not was_injected(leaker.pid)
