"""Heap censuses of real processes, through the CLI, the client and rules."""

import json
import shlex
import signal
import sys
import uuid

import pytest

from fleetprof import RequestRefused
from support.cli import call_cli
from support.processes import TARGETS, descendants_named, read_line
from support.waiting import wait_for


def grow(target):
    target.send_signal(signal.SIGUSR1)
    read_line(target)


def test_the_holder_comes_first_and_a_diff_names_its_growth(service, processes):
    target = processes.target("heap_states", "growing")
    with service.client() as client:
        base = client.submit("heap", pid=target.pid).wait()
        grow(target)
        lines = call_cli(service, "heap", "--pid", target.pid).stdout.splitlines()
        assert lines[0].startswith("__main__.KEPT, a list of 20,000 entries, holds 19.")
        assert {"Other holders", "Types"} < set(lines)

        under = call_cli(service, *shlex.split(lines[-2])[2:]).stdout.splitlines()
        assert "__main__.KEPT[*]: bytes" in under[0]
        new = client.get(lines[-1].removeprefix("Id: "))
        largest = new.summary().types[0]
        assert (largest.name, largest.count) == ("bytes", pytest.approx(20_000, rel=0.2))
        assert client.diff(base, new).detail.startswith("__main__.KEPT grew by")
        assert new.progress is None
        with pytest.raises(RequestRefused, match="`native` goes with"):
            client.submit("heap", pid=target.pid, native=True)
        with pytest.raises(RequestRefused, match="no lines of code"):
            new.summary(lines="__main__.KEPT")


def test_progress_reaches_the_client(service, processes):
    target, agent = processes.target("heap_states", "large"), service.agents["alpha"]
    with service.client() as client:
        first = client.submit("heap", pid=target.pid)
        reader = wait_for(lambda: descendants_named(agent.pid, "fp-read-heap"), "the census to start")[0]

        def has_read_some():
            reader.suspend()
            if (progress := first.refresh().progress) and progress.share > 0:
                return progress
            return reader.resume()

        try:
            progress = wait_for(has_read_some, "its progress")
            assert "objects" in progress.detail and progress.share < 1
            second = client.submit("heap", pid=target.pid)
            waiting = wait_for(lambda: second.refresh().progress, "the second one's progress")
            assert (waiting.detail, waiting.share) == ("waiting for its turn on the node", 0)
            second.cancel()
            first.cancel()
        finally:
            reader.resume()
        assert first.wait().progress is None


@pytest.mark.long
def test_a_batch_names_the_worker_that_holds_more(service, processes):
    label = f"heap={uuid.uuid4().hex}"
    targets = [processes.target("heap_states", "growing", env={"FLEETPROF_LABELS": label}) for _ in range(3)]
    grow(targets[1])
    first = call_cli(service, "heap", "--label", label).stdout.splitlines()[0]
    assert first.startswith(f"pid {targets[1].pid} on alpha ") and "__main__.KEPT" in first


@pytest.mark.long
def test_a_command_is_counted_after_the_delay(service):
    ran = service.cli(
        "heap", "-d", "3s", "--json", "--", sys.executable, TARGETS / "holders.py", 20_000, "dict"
    )
    assert json.loads(ran.stdout)["holders"][0]["path"] == "__main__.RESULTS"


@pytest.mark.long
def test_a_rule_takes_a_census_of_a_process_that_grows(own_service, processes):
    own_service.start()
    target = processes.target(
        "heap_states", "growing", env={"FLEETPROF_LABELS": (label := f"heap={uuid.uuid4().hex}")}
    )
    rule = {
        "name": "grown",
        "selector": {"labels": dict([label.split("=")])},
        "condition": {"type": "rss_growth", "by_bytes": "10MiB"},
        "capture": {"kind": "heap"},
    }
    with own_service.client() as client:
        client.apply_rules([rule])
        wait_for(lambda: client.rules()[0].state.matching, "the first reading")
        grow(target)
        [record] = wait_for(lambda: list(client.profiles()), "the rule to fire")
        findings = client.get(record.profiling_id).summary().findings
    assert [each.code for each in findings] == ["rule", "large_holder"]


@pytest.mark.long
def test_a_slow_leak_of_small_objects_is_not_blamed_on_another_line(service, processes):
    target = processes.target("heap_states", "leaking")
    with service.client() as client:
        summary = client.submit("memory", pid=target.pid, duration=4, leaks=True).summary()
        assert ([each.code for each in summary.findings], summary.application) == (["memory_elsewhere"], [])
        assert summary.findings[0].next_command.endswith("--leaks --trace-python-allocators")
        assert client.submit("heap", pid=target.pid).summary().holders[0].path == "__main__.KEPT"
