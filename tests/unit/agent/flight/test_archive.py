import asyncio
import os
import time
from datetime import UTC, datetime

import pytest

from fleetprof.model.recorders import Assignment, Assignments, ReportedExit
from fleetprof.profile.process_exit import Exit
from fleetprof_workers.agent.flight import saved
from fleetprof_workers.agent.flight.archive import Archive, State
from fleetprof_workers.agent.flight.history import History
from fleetprof_workers.agent.flight.recorder import FlightRecorder
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.builtin.reader.messages import (
    Counts,
    Dumped,
    SampleReport,
    ThreadSamples,
)
from support.flight_messages import Messages

WEB = Assignment(name="web", selector={"match": "job.py"}, keep=900)
OURS = Assignments(service_id="ours", recorders=[WEB])
NOW = datetime.now(UTC)


def settings_for(folder, **more):
    given = {"url": "http://127.0.0.1:1", "token": "t", "allow_recording": True, "state_dir": folder}
    return AgentSettings(**given | more)


def history(key, pid=2**22 + 1, start_ticks=1, **more):
    target = TargetProcess(pid, start_ticks, 0, ["python", "job.py", "--password=hunter2"], None)
    made = History(target, key, [WEB], probe={"python": "3.12.1"}, **more)
    made.add(Messages().at(time.monotonic() - 1, [("main", "/app/job.py", 3)], restarts=True))
    return made


def save(folder, *histories):
    now = time.monotonic()
    dead = history("dead", exit=Exit(time=NOW, code=3), ended_at=now, held_until=now + 100)
    pending = [ReportedExit(recorder="web", process_key="dead", pid=1, time=NOW, detail="")]
    state = State(OURS, pending, [dead, *(histories or [history("live")])])
    archive = Archive(settings_for(folder), lambda: state)
    archive.belong_to(OURS.service_id)
    archive.close()
    asyncio.run(archive.run())
    return archive, state


def load(folder, **more):
    return Archive(settings_for(folder, **more), None).load(lambda each: each.process_key == "live")


def keys(state):
    return sorted(each.process_key for each in state.histories) if state else []


def test_what_is_saved_is_private_and_comes_back(tmp_path):
    _, before = save(tmp_path)
    after = load(tmp_path)

    assert [path.stat().st_mode & 0o777 for path in sorted(tmp_path.rglob("*"))] == [0o700, 0o600, 0o600]
    assert (after.assigned, after.pending) == (before.assigned, before.pending)
    for old, new in zip(before.histories, after.histories, strict=True):
        assert (new.ring.chunks, new.exit, new.target.command) == (
            old.ring.chunks,
            old.exit,
            old.target.command,
        )
        assert "hunter2" not in saved.SavedHistory.of(old).model_dump_json()


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: b"", lambda data: data[:60] + b"\0" * 9 + data[69:]]
)
def test_a_damaged_file_is_ignored_and_the_other_is_read(tmp_path, damage):
    save(tmp_path)
    (file,) = tmp_path.glob("*/all.*")
    file.write_bytes(damage(file.read_bytes()))

    assert keys(load(tmp_path)) == ["dead"]


@pytest.mark.parametrize(
    ("change", "kept", "files"),
    [
        ({"deny_command": ["*secret*"]}, ["live"], 2),
        ({"url": "http://127.0.0.1:2"}, [], 2),
        ({"allow_recording": False}, [], 0),
        ({"allow_recording": False, "url": "http://127.0.0.1:2"}, [], 0),
    ],
)
def test_other_settings_get_only_what_they_allow(tmp_path, change, kept, files):
    save(tmp_path)

    assert (keys(load(tmp_path, **change)), len(list(tmp_path.glob("*/*")))) == (kept, files)


@pytest.mark.parametrize("port", [1, 2])
@pytest.mark.parametrize("service_id", ["ours", "theirs"])
def test_recordings_follow_their_service_and_not_its_address(tmp_path, port, service_id):
    save(tmp_path)

    async def restart():
        flight = FlightRecorder(settings_for(tmp_path, url=f"http://127.0.0.1:{port}"), None)
        flight.restore()
        assert not flight.status().exits
        flight.assign(OURS.model_copy(update={"service_id": service_id}))
        found = flight.get("dead"), flight.status().exits
        flight.stop()
        await flight.run()
        return found

    assert [bool(each) for each in asyncio.run(restart())] == [service_id == "ours"] * 2
    assert len(list(tmp_path.iterdir())) == len({"ours", service_id})
    assert "dead" in keys(load(tmp_path, url=f"http://127.0.0.1:{port}")) or service_id == "theirs"


def test_no_link_is_followed(tmp_path):
    save(tmp_path / "state")
    (folder,) = (tmp_path / "state").iterdir()
    elsewhere = folder.rename(tmp_path / "elsewhere")
    contents = {file.name: file.read_bytes() for file in elsewhere.iterdir()}
    folder.symlink_to(elsewhere)
    assert load(tmp_path / "state") is None
    assert save(tmp_path / "state")[0].problem

    folder.unlink()
    folder.mkdir()
    for name in [*contents, "partial"]:
        (folder / name).symlink_to(elsewhere / name)
    assert not save(tmp_path / "state")[0].problem
    assert {file.name: file.read_bytes() for file in elsewhere.iterdir()} == contents


def test_after_a_reboot_times_are_kept_and_a_reused_pid_is_another_process(tmp_path, monkeypatch):
    twin = history("earlier-boot.1.1.1", os.getpid(), procfs.stat(os.getpid()).start_ticks)
    of = saved.Header.of
    with monkeypatch.context() as patch:
        earlier = {"boot_id": "earlier", "clock_offset": time.time() - time.monotonic() - 50}
        patch.setattr(saved.Header, "of", lambda *given: of(*given).model_copy(update=earlier))
        save(tmp_path, twin)

    async def restore():
        flight = FlightRecorder(settings_for(tmp_path), None)
        flight.restore()
        flight.assign(OURS)
        await flight.catch_up(flight.get(twin.process_key), 0)
        return flight

    flight = asyncio.run(restore())
    restored = flight.get(twin.process_key)
    (message,) = restored.ring.chunks[0].messages()

    assert message["until"] == restored.ring.until == pytest.approx(twin.ring.until - 50, abs=1)
    assert (restored.exit.unwatched, restored.exit.is_death) == (True, False)
    assert [each.process_key for each in flight.status().exits] == ["dead"]


def test_a_new_required_field_in_a_chunk_needs_a_new_format():
    """The next release reads these messages from the files that this one wrote."""
    fields = [len(each.__required_keys__) for each in (SampleReport, ThreadSamples, Counts, Dumped)]

    assert (saved.FORMAT, fields) == (1, [9, 9, 9, 6])
