import json
import subprocess
import uuid
from datetime import datetime
from itertools import pairwise

import pytest

from support.processes import read_line, require_program, require_root
from support.service import OWN_PID_NAMESPACE
from support.waiting import wait_for


class LaggingApp:
    def __init__(self, service, processes, loop="asyncio", prefix=(), **options):
        self.service, self.tag = service, uuid.uuid4().hex
        options = json.dumps({"duration": 0.3, "tags": {"test": self.tag}, **options})
        self.process = processes.target(
            "laggard",
            loop,
            options,
            prefix=prefix,
            env=service.environment,
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def do(self, command):
        self.process.stdin.write(f"{command}\n".encode())
        return read_line(self.process)

    def records(self):
        return self.service.http.get("/profiles", params={"tag": [f"test={self.tag}", "trigger=lag"]}).json()[
            "items"
        ]

    def only_profile(self):
        (record,) = wait_for(self.records, "a lag profile")
        record = self.service.final(record["profiling_id"])
        assert record["status"] == "finished", record
        return record, self.service.summary(record["profiling_id"])

    def stop(self):
        """Returns what it logged."""
        self.process.stdin.close()
        assert self.process.wait(60) == 0
        return self.process.stderr.read().decode()


@pytest.mark.parametrize("loop", ["asyncio", pytest.param("uvloop", marks=pytest.mark.ci)])
def test_one_short_stall_gets_a_profile_that_names_its_cause(service, processes, loop):
    app = LaggingApp(service, processes, loop)
    app.do("block")
    record, summary = app.only_profile()
    assert (record["kind"], record["node_id"], record["pid"]) == ("wall", "alpha", app.process.pid)
    assert record["trigger"]["frames"][0]["function"] == "read_report_from_disk"
    assert 0.25 <= record["trigger"]["reading"] < 0.7
    assert summary["findings"][0]["code"] == "lag"
    assert "held up in read_report_from_disk (targets/laggard.py:" in summary["findings"][0]["detail"]
    # The watcher's own thread is left out. Its timer does run on the application's loop.
    stacks = service.http.get(f"/profiles/{record['profiling_id']}/result?format=collapsed").text.splitlines()
    assert any("laggard.py" in stack for stack in stacks)
    assert not [stack for stack in stacks if "lag/" in stack and "LoopTimer._tick" not in stack]
    assert f"fleetprof show {record['profiling_id']}" in app.stop()


@pytest.mark.ci
def test_the_capture_begins_during_a_long_stall(service, processes):
    app = LaggingApp(service, processes)
    app.process.stdin.write(b"hang\n")
    _, summary = app.only_profile()
    assert "wait_for_a_lost_reply" in [entry["function"] for entry in summary["top"]]


@pytest.mark.ci
def test_a_stall_that_held_the_gil_gets_a_warning_and_blames_nothing(service, processes):
    app = LaggingApp(service, processes)
    app.do("hold_gil")
    record, summary = app.only_profile()
    assert record["trigger"]["frames"] == []
    assert "lag" not in [finding["code"] for finding in summary["findings"]]
    assert summary["warnings"][0]["code"] == "lag_unattributed"
    assert "held the GIL" in summary["warnings"][0]["detail"]


def test_a_healthy_application_gets_none(service, processes):
    app = LaggingApp(service, processes, "uvloop", on_lag=0.5)
    app.do("work")
    assert app.stop() == ""
    assert app.records() == []


@pytest.mark.long
def test_stalls_every_second_get_what_the_cooldown_allows_rotated_to_keep(service, processes, tmp_path):
    (tmp_path / "notes.svg").touch()
    # Stalls can be seen from 0.3 to 0.6 s into each second, so a 1.65 s pause skips every other one.
    app = LaggingApp(service, processes, cooldown=1.35, keep=2, directory=str(tmp_path))
    app.do("block_every_second")
    entries = service.http.get("/audit", params={"limit": 1000}).json()["items"]
    submitted = [entry for entry in entries if f".{app.process.pid}." in entry["detail"]]
    assert len(submitted) == 3
    times = [datetime.fromisoformat(entry["time"]) for entry in submitted]
    assert all((later - earlier).total_seconds() > 1 for later, earlier in pairwise(times))
    newest = [entry["subject"] for entry in submitted[:2]]
    wait_for(lambda: [record["profiling_id"] for record in app.records()] == newest, "the rotation")

    def saved():
        texts = [path.read_text() for path in sorted(tmp_path.glob("lag-*.svg"), reverse=True)]
        return len(texts) == 2 and all(id in text for id, text in zip(newest, texts, strict=True)) and texts

    for svg in wait_for(saved, "the newest flame graphs"):
        assert "held up in read_report_from_disk" in svg
    assert (tmp_path / "notes.svg").exists()


@pytest.mark.ci
def test_it_finds_itself_from_inside_a_pid_namespace(service, processes):
    require_root()
    require_program("unshare")
    app = LaggingApp(service, processes, prefix=OWN_PID_NAMESPACE)
    assert app.process.ready == "1"
    app.do("block")
    record, _ = app.only_profile()
    assert record["pid"] != 1
    assert app.tag in record["process"]["command"]


@pytest.mark.ci
@pytest.mark.parametrize("how", ["fork_to_new_loop", "fork_to_same_loop"])
def test_a_forked_child_profiles_itself_and_not_its_parent(service, processes, how):
    app = LaggingApp(service, processes)
    child = int(app.do(how))
    record, summary = app.only_profile()
    assert record["pid"] == child
    assert "read_report_from_disk" in summary["findings"][0]["detail"]
