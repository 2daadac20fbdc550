"""The garbage collector's time is its own, and not that of the line that allocates."""

import subprocess

import pytest

from fleetprof.formats.brief import brief_text
from support.processes import read_line
from support.pythons import ALL, python_of
from support.waiting import wait_for

COLLECTOR = "<garbage collection>"
# Each takes a core for two seconds, so the plain run has only one.
VERSIONS = [
    pytest.param(each, marks=() if each == "3.11" else pytest.mark.ci) for each in ALL[ALL.index("3.9") :]
]


def start(processes, case, version="3.11"):
    return processes.target(
        "collecting", case, python=python_of(version), stdin=subprocess.PIPE, favoured=True
    )


def own_count(target, until=""):
    target.stdin.write(f"{until}\n".encode())
    return list(map(float, read_line(target).split()))


@pytest.mark.parametrize("version", VERSIONS)
def test_its_share_is_that_of_gc_callbacks(agent, processes, version):
    target = start(processes, "pressure", version)
    wait_for(lambda: own_count(target)[0], "its first collection")
    captured = agent.capture("cpu", target.pid, 2.0, rate=300)
    # One full collection is a twentieth of the capture, so the two must cover just the same time.
    began = captured.profile.started_at.timestamp()
    before, after = own_count(target, began), own_count(target, began + captured.profile.elapsed)
    in_collector, in_all = (now - then for now, then in zip(after, before, strict=True))
    own = {each.function: each.total_share for each in captured.summary.application}

    assert captured.share(COLLECTOR) == pytest.approx(in_collector / in_all, abs=0.05)
    assert own["make_rows"] + own["checksum"] <= 1.001 - captured.share(COLLECTOR)
    if in_collector > 0.3 * in_all:
        finding = captured.findings["gc_pressure"]
        assert brief_text(captured.summary).startswith(
            f"Garbage collection takes {finding.evidence['share']:.0%}"
        )
        assert finding.evidence["generation"] in ((None,) if version.endswith("t") else (0, 1, 2))


@pytest.mark.parametrize("case", ["frozen", "stuck_finalizer"])
def test_a_twin_that_hardly_collects_raises_nothing(agent, processes, case):
    target = start(processes, case)
    wait_for(lambda: own_count(target)[1] > own_count(target)[0] + 0.6, "it to get going")
    captured = agent.capture("cpu", target.pid, 0.6, rate=300)

    assert captured.share("make_rows") > 0.1
    assert captured.share(COLLECTOR) < 0.03
    assert "gc_pressure" not in captured.findings


def test_only_the_collecting_thread_has_the_frame(agent, processes):
    target = start(processes, "beside_a_busy_thread")

    def seconds_by_thread():
        profile = agent.capture("wall", target.pid, 1.0).profile
        runs = [
            (t.name, run) for _, t in profile.threads() for run in t.runs if profile.is_collection(run.stack)
        ]
        found = {
            name: sum(run.weight for each, run in runs if each == name)
            for name in ("MainThread", "bystander")
        }
        return found if found["MainThread"] > 0.1 else None

    seconds = wait_for(seconds_by_thread, "a collection")
    assert seconds["bystander"] < 0.1 * seconds["MainThread"]


@pytest.mark.ci
def test_a_loop_that_a_collection_blocks_says_so(agent, processes):
    target = start(processes, "in_a_loop")

    def long_pause():
        captured = agent.capture("cpu", target.pid, 1.0)
        found = captured.findings.get("gc_pressure")
        return found and found.evidence["longest_seconds"] >= 0.1 and captured

    captured = wait_for(long_pause, "a long collection")
    finding = captured.findings["gc_pressure"]

    assert [code for code in captured.findings if code != "cpu_starved"] == ["gc_pressure"]
    assert finding.evidence["generation"] == 2
    assert "The event loop is blocked meanwhile." in finding.detail
    assert "calls `gc.collect()`" in finding.detail
