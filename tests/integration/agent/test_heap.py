"""Kind `heap`, through a real agent, on targets that know what they hold."""

import json
import os
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

from support.cgroups import limited_cgroup
from support.processes import descendants_named, read_line
from support.pythons import builds, python_of
from support.waiting import wait_for

MIB = 2**20
SECRET = b"planted_secret"
HOLDERS = {
    "dict": "__main__.RESULTS",
    "lru_cache": "__main__.price.<lru_cache>",
    "class": "__main__.Registry.orders",
    "closure": "__main__.count.<closure>.seen",
    "exceptions": "__main__.ERRORS",
    "queue": "__main__.JOBS.queue",
    "ordered_dict": "__main__.RECENT",
    "chain": "__main__.CHAIN",
    "thread": "worker.<locals>.backlog",
    "tasks": "handler.<locals>.body",
    "greenlets": "serve_client.<locals>.session",
    "numpy": "__main__.ARRAYS",
}
# Only the tests' own Python has the libraries for these.
NEED_LIBRARIES = ("greenlets", "numpy")


def long_builds(but):
    return [
        pytest.param(*each.values, marks=pytest.mark.long) for each in builds() if each.values[0] not in but
    ]


def census_of(captured):
    assert captured.profile, captured.error
    return captured.profile.processes[0].census


def start(processes, state, **options):
    target = processes.target("heap_states", state, **options)
    return target, int(target.ready)


def reader_of(agent):
    return next(iter(descendants_named(agent.process.pid, "fp-read-heap")), None)


@pytest.mark.parametrize(
    "build",
    [
        "3.11",
        *(pytest.param(each, marks=pytest.mark.ci) for each in ("3.10", "3.14t")),
        *long_builds(but=("3.10", "3.11", "3.14t")),
    ],
)
def test_holders_and_counts_are_what_the_target_measured(agent, processes, build):
    python = python_of(build)
    names = [name for name in HOLDERS if name not in NEED_LIBRARIES or python == Path(sys.executable)]
    target = processes.target("holders", 3000, *names, python=python)
    own, captured = json.loads(target.ready), agent.capture("heap", target.pid)
    census = census_of(captured)

    held = {holder.path: holder.bytes for holder in census.holders}
    assert {name: held.get(HOLDERS[name]) for name in names} == pytest.approx(own["bytes"], rel=0.15)
    counts = Counter()
    for each in captured.summary.types:
        counts[each.name.rpartition(".")[2]] += each.count
    # Each suspended greenlet has a frame that the collector doesn't track.
    counts["frame"] -= 30 * ("greenlets" in names)
    # The collector lists only some tuples and dicts. A thousand of the links are garbage.
    for name in ("list", "Order", "Link", "ValueError", "traceback", "frame", "coroutine", "cell", "deque"):
        assert counts[name] == pytest.approx(own["tracked"][name], rel=0.01), name
    # Python 3.12 starts with a few hundred frozen objects, which it tracks but doesn't list.
    assert census.tracked_objects == pytest.approx(sum(own["tracked"].values()) + own["frozen"], rel=0.01)

    assert (captured.summary.total, captured.summary.samples) == (census.heap_bytes, census.objects)
    assert 0 < census.explained_bytes < census.rss_bytes
    assert (captured.warnings, captured.reply.paused_seconds) == ({}, 0)
    assert SECRET not in captured.result.attachment("profile")


@pytest.mark.long
@pytest.mark.parametrize("name", HOLDERS)
def test_a_planted_holder_is_named_first(agent, processes, name):
    target = processes.target("holders", 30_000, name)
    captured = agent.capture("heap", target.pid)
    finding = captured.summary.findings[0]
    assert (finding.code, finding.evidence["path"]) == ("large_holder", HOLDERS[name])
    assert finding.evidence["bytes"] == pytest.approx(json.loads(target.ready)["bytes"][name], rel=0.15)
    assert finding.detail.startswith(f"{HOLDERS[name]}, a")
    assert captured.summary.top[0].function.startswith(HOLDERS[name])
    assert captured.summary.top[0].file.endswith("holders.py")


@pytest.mark.parametrize(
    ("build", "rounds"),
    [("3.12", 1), *(pytest.param(*each.values, 5, marks=pytest.mark.long) for each in builds())],
)
def test_a_target_that_allocates_furiously_gives_a_result_and_is_unharmed(agent, processes, build, rounds):
    target, pid = start(processes, "furious", python=python_of(build))

    def progress():
        os.kill(pid, signal.SIGUSR1)
        return int(read_line(target))

    before = progress()
    for _ in range(rounds):
        captured = agent.capture("heap", pid)
        kept = next(holder for holder in census_of(captured).holders if holder.path == "__main__.KEPT")
        assert (kept.entries, kept.objects) == (20_000, 20_001)
        assert census_of(captured).heap_bytes < 2 * census_of(captured).rss_bytes
        assert not captured.profile.partial
    assert progress() > before


def test_a_fork_keeps_sharing_its_pages_and_none_is_faulted_in(agent, processes):
    _, pid = start(processes, "forked")

    def memory():
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        page_tables = [
            line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "VmPTE" in line
        ]
        return [line for line in lines if line.startswith(("Rss:", "Private_Dirty:"))] + page_tables

    wait_for(lambda: "nanosleep" in Path(f"/proc/{pid}/wchan").read_text(), "the fork to sleep")
    before = memory()
    captured = agent.capture("heap", pid)
    assert memory() == before
    census = census_of(captured)
    assert census.holders[0].objects == 50_002
    assert census.untouched_bytes == pytest.approx(256 * MIB, rel=0.02)
    assert census.explained_bytes < census.rss_bytes


@pytest.mark.parametrize(
    ("state", "part", "words"),
    [
        ("native", "native_bytes", "--native --leaks"),
        pytest.param("fragmented", "free_bytes", "earlier peak", marks=pytest.mark.long),
    ],
)
def test_memory_outside_objects_is_located(agent, processes, state, part, words):
    summary = agent.capture("heap", start(processes, state)[1]).summary
    (finding,) = summary.findings
    assert finding.code == "memory_elsewhere"
    assert words in finding.detail + finding.next_command
    assert getattr(summary.heap, part) == pytest.approx(100 * MIB, rel=0.1)


@pytest.mark.long
def test_objects_that_c_code_leaked_are_counted_without_a_path(agent, processes):
    (finding,) = agent.capture("heap", start(processes, "leaked")[1]).summary.findings
    assert (finding.evidence["root"], finding.evidence["type"]) == ("none", "str")
    assert finding.evidence["bytes"] == pytest.approx(20_000 * (600 + 49), rel=0.05)


def test_an_old_python_is_refused_with_the_reason(agent, processes, tmp_path):
    program = shutil.copy(shutil.which("sleep"), tmp_path / "python3.7")
    error = agent.capture("heap", processes.start([program, "60"]).pid).error
    assert error.code == "unsupported_python"
    assert "runs Python 3.7" in error.detail


@pytest.mark.long
def test_a_cancelled_census_keeps_what_it_has_read(agent, processes):
    _, pid = start(processes, "large")
    profiling_id, call = agent.begin("heap", pid)
    reader = wait_for(lambda: reader_of(agent), "the census to start")
    wait_for(lambda: f"/proc/{pid}/pagemap" in {each.path for each in reader.open_files()}, "its first read")
    assert reader.nice() > psutil.Process(agent.process.pid).nice()
    agent.cancel(profiling_id)
    captured = agent.collect(profiling_id, call)
    assert census_of(captured).partial and captured.profile.partial and captured.reply.cancelled
    assert set(captured.warnings) == {"heap_partial", "stopped_early"}


@pytest.mark.long
def test_a_target_that_exits_meanwhile_is_reported(agent, processes):
    target, pid = start(processes, "large")
    profiling_id, call = agent.begin("heap", pid)
    wait_for(lambda: reader_of(agent), "the census to start")
    processes.end(target)
    assert agent.collect(profiling_id, call).error.code == "no_such_process"


@pytest.mark.long
def test_a_census_stops_at_the_time_limit(start_agent, processes):
    captured = start_agent("--read-timeout", "0.05").capture("heap", start(processes, "large")[1])
    assert "--read-timeout" in captured.warnings["heap_partial"]


@pytest.mark.long
def test_an_agent_near_its_own_memory_limit_reads_less_or_refuses(start_agent, processes):
    with limited_cgroup("memory", str(240 * MIB), "memory.limit_in_bytes") as folder:
        try:
            enter = ["sh", "-c", f'echo $$ > {folder}/cgroup.procs; exec "$@"', "-"]
            agent = start_agent(prefix=enter)
            captured = agent.capture("heap", start(processes, "large")[1])
            assert "of memory" in captured.warnings["heap_partial"]
            assert census_of(captured).holders[0].path == "__main__.KEPT"
            _, neighbour = start(processes, "native", prefix=enter)
            assert agent.capture("heap", neighbour).error.code == "target_unsafe"
        finally:
            processes.close()


@pytest.mark.ci
def test_buffers_segments_and_a_forks_copies_are_told_from_pythons_own_memory(agent, processes):
    target = processes.target("data_holders")
    fork = max(int(target.ready), int(read_line(target)))
    calls = [agent.begin("heap", pid) for pid in (target.pid, fork)]
    parent, child = (agent.collect(*call) for call in calls)
    held = {holder.path: holder.bytes / MIB for holder in parent.summary.holders}

    assert (held["__main__.TABLES"], held["__main__.IMAGES"]) == pytest.approx((20, 12), rel=0.05)
    assert "70.0 MiB is mapped from /dev/shm, in 70 segments" in parent.findings["shared_segments"].detail
    assert "copied_pages" in child.findings.keys() - parent.findings.keys()
    assert child.summary.heap.copied_bytes == pytest.approx(120_000 * 464, rel=0.2)
