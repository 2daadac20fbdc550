import json
import signal
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect

from fleetprof import ProfilingFailed
from fleetprof.common.linux import FLIGHT_READER_NAME
from support.browser import chromium
from support.cli import call_cli
from support.native import compile_chain
from support.processes import descendants_named
from support.recording import Recorded, run, tell
from support.waiting import wait_for
from support.web import follow, press, visit


@pytest.fixture(scope="module")
def past(fleet, shared_processes):
    """Two processes have a spike of 2 s, and then the first does other work. A third stays idle."""
    recorded = Recorded(fleet, shared_processes).add_recorder()
    first, second, idle = (recorded.start() for _ in range(3))
    recorded.wait(first.pid, second.pid, idle.pid, seconds=1.5)
    began, startup_seconds = datetime.now(UTC), sum(psutil.Process(second.pid).cpu_times()[:2])
    tell(second, "spike")
    run(first, "spike")
    ended = datetime.now(UTC)
    recorded.wait(first.pid, seconds=recorded.listed()[first.pid]["recorded_seconds"] + 1.2)
    run(first, "later_work")
    return SimpleNamespace(**locals())


def total_under(job, function):
    lines = job.result("collapsed").decode().splitlines()
    return sum(int(line.rpartition(" ")[2]) for line in lines if f"{function} " in line)


def test_a_spike_is_named_afterwards_and_adds_up_to_the_kernels_count(fleet, past):
    used = sum(psutil.Process(past.second.pid).cpu_times()[:2]) - past.startup_seconds
    with fleet.client() as client:
        summary = client.submit("cpu", pid=past.second.pid, last="5m").wait().summary(focus="spike")

    assert summary.top[0].function == "burn"
    assert summary.total == pytest.approx(used, abs=0.15, rel=0.1)


def test_a_window_holds_only_its_own_time_and_can_be_compared(fleet, past):
    with fleet.client() as client:
        during = client.submit("wall", pid=past.first.pid, since=past.began, until=past.ended).wait()
        after = client.submit("wall", pid=past.first.pid, since=past.ended + timedelta(seconds=1.1)).wait()
        summary, changes = during.summary(), client.diff(during, after)
        during_totals, after_totals = (
            [total_under(job, name) for name in ("spike", "later_work")] for job in (during, after)
        )

    assert not summary.quality.partial
    assert summary.total == pytest.approx((past.ended - past.began).total_seconds(), abs=0.25)
    assert during.record.duration == pytest.approx(summary.total, abs=0.3)
    assert during_totals[0] > 0 == during_totals[1]
    assert after_totals[1] > 0 == after_totals[0]
    assert changes.verdict


def test_a_process_that_never_ran_has_its_whole_wait_and_no_cpu(fleet, past):
    wall, cpu = (fleet.capture(kind=kind, pid=past.idle.pid, last=3) for kind in ("wall", "cpu"))
    wall, cpu = fleet.summary(wall["profiling_id"]), fleet.summary(cpu["profiling_id"])

    assert wall["total"] == pytest.approx(3, abs=0.15)
    assert (cpu["total"], cpu["findings"][0]["code"]) == (0, "idle")


def test_a_batch_says_which_part_is_covered(fleet, past):
    shown = call_cli(fleet, "cpu", "--match", past.recorded.name, "--last", "10m", "--json")
    summary = json.loads(shown.stdout)

    assert len(summary["processes"]) == 3
    assert summary["top"][0]["function"] == "burn"
    (warning,) = [each["detail"] for each in summary["warnings"] if each["code"] == "partly_recorded"]
    assert "of the 10 min asked for" in warning
    assert " UTC" in warning


def test_what_is_not_recorded_fails_with_the_command_that_would_record_it(fleet, past, processes):
    with fleet.client() as client:
        with pytest.raises(ProfilingFailed) as unrecorded:
            client.submit("cpu", pid=processes.target("sleeper").pid, last=60).wait().summary()
        with pytest.raises(ProfilingFailed) as too_early:
            client.submit(
                "cpu", pid=past.first.pid, last=60, until=past.began - timedelta(hours=1)
            ).wait().summary()

    assert unrecorded.value.code == too_early.value.code == "not_recorded"
    assert "`fleetprof recorders add NAME --match sleeper.py`" in unrecorded.value.remedy
    assert "Its recording covers" in too_early.value.detail


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"last": 60, "duration": 5}, "in place of `duration`"),
        ({"last": 60, "kind": "gil"}, "goes with kind cpu or wall"),
        ({"last": 60, "rate": 50}, "has been sampled already"),
        ({"until": "2026-01-01T00:00:00Z"}, "needs `since` or `last`"),
        ({"since": "2999-01-01T00:00:00Z"}, "in the future"),
        ({"since": "0001-01-01T00:00:00Z"}, "two days ago"),
        ({"since": "2026-01-01T00:00:00"}, "timezone"),
        ({"last": "1d"}, "at most 6 h"),
    ],
)
def test_a_window_that_makes_no_sense_is_refused(fleet, options, reason):
    reply = fleet.http.post("/profiles", json={"pid": 1, **options})

    assert reply.status_code == 422
    assert reason in reply.json()["detail"]


def test_a_capture_goes_first_and_can_begin_with_the_time_before(fleet, past):
    tell(past.second, "spin")
    live = fleet.capture(kind="cpu", pid=past.second.pid, duration=0.5, before=600)
    with_native = fleet.capture(kind="cpu", pid=past.second.pid, duration=0.5, native=True)
    past.second.send_signal(signal.SIGSTOP)
    viewer = fleet.summary(live["profiling_id"], format="viewer")

    assert {"spike", "spin"} <= {function["name"] for function in viewer["functions"]}
    assert viewer["timeline"]["slices"] >= 5
    halves = [
        json.loads(call_cli(fleet, "show", live["profiling_id"], "--json", f"--between={each}").stdout)
        for each in ("-3s", "3s-")
    ]
    assert sum(half["samples"] for half in halves) == fleet.summary(live["profiling_id"])["samples"]
    assert "spin" not in {each["function"] for each in halves[0]["top"]}
    assert with_native["status"] == "finished"
    assert not {"target_stopped", "torn_stacks"} & {
        each["code"] for each in live["warnings"] + with_native["warnings"]
    }


def test_recorders_are_listed_and_keep_within_the_agents_limits(fleet, past, processes):
    hidden = processes.target("sleeper", past.recorded.name, "not-this-one")
    listed = call_cli(fleet, "recorders").stdout
    taken = fleet.http.post("/recorders", json={"name": past.recorded.name, "selector": {"match": "other"}})
    with fleet.http_as(fleet.new_token("reader", "read")) as http:
        by_reader = http.delete(f"/recorders/{past.recorded.name}")

    assert listed.splitlines()[1].split()[:5] == [past.recorded.name, "15", "min", "3", "1"]
    assert (taken.status_code, by_reader.status_code) == (422, 403)
    assert fleet.capture(pid=hidden.pid, last=5)["error"]["code"] == "target_not_allowed"


@pytest.mark.ci
def test_in_the_web_pages(fleet, past):
    with chromium() as browser, visit(browser, fleet) as visitor:
        page = visitor.enter("/recorders")
        press(page, "New recorder")
        page.get_by_label("Name").fill("second")
        page.get_by_label("Command contains").fill("<b>nothing</b>")
        press(page, "Add the recorder")
        expect(page.get_by_text("“<b>nothing</b>”")).to_be_visible()
        page.locator("[data-key=delete-second]").click()
        page.get_by_role("dialog").get_by_role("button", name="Delete").click()
        expect(page.get_by_role("heading", name="second")).to_have_count(0)
        expect(page.get_by_text("3 processes on 1 node")).to_be_visible()
        press(page, "Show the last 5 min")
        expect(page.get_by_role("group", name="Timeline")).to_be_visible()

        follow(page, "Fleet")
        page.get_by_label(f"Choose pid {past.first.pid} on alpha").check()
        page.get_by_label("When").select_option("of the last")
        page.get_by_label("Duration").fill("10m")
        press(page, "Options")
        page.get_by_label("Ending how long ago").fill("10 ms")
        press(page, "Profile")
        expect(page.get_by_text("CPU, 10 min of the past, until ")).to_be_visible()
        expect(page.locator("tbody .fp-name").filter(has_text="spike").first).to_be_visible()


def test_an_agent_without_the_flag_records_nothing_and_says_so(service, processes):
    target = processes.target("sleeper")
    try:
        added = call_cli(service, "recorders", "add", "unheeded", "--match", "sleeper")
        health = service.http.get("/health").json()["problems"]
    finally:
        call_cli(service, "recorders", "delete", "unheeded")

    assert "--allow-recording" in added.stderr
    assert "recorder_failing" in [problem["code"] for problem in health]
    assert "--allow-recording" in service.capture(pid=target.pid, last=5)["error"]["remedy"]


@pytest.mark.ci
def test_the_past_outlives_the_reader_and_recording_goes_on_without_the_api(fleet, past):
    def reader():
        return next(iter(descendants_named(fleet.agents["alpha"].pid, FLIGHT_READER_NAME)), None)

    fleet.api.send_signal(signal.SIGSTOP)
    try:
        killed = reader()
        killed.kill()
        wait_for(lambda: reader() not in (None, killed), "another reader")
        run(past.idle, "spike")
    finally:
        fleet.api.send_signal(signal.SIGCONT)

    with fleet.client() as client:
        # `wall` counts every tick. On crowded cores, none may find the thread on a core.
        assert total_under(client.submit("wall", pid=past.idle.pid, last=60).wait(), "spike")
        assert total_under(client.submit("cpu", pid=past.first.pid, last=60).wait(), "spike")


@pytest.mark.long
def test_a_spike_is_named_20_s_later_and_forgotten_after_keep(fleet, processes):
    recorded = Recorded(fleet, processes).add_recorder(keep=30)
    target = recorded.start()
    recorded.wait(target.pid)
    run(target, "spike")
    ended = time.monotonic()

    def look_back(after):
        wait_for(lambda: time.monotonic() > ended + after, "the time to pass", 60, pause=0.5)
        return fleet.summary(fleet.capture(pid=target.pid, last=300)["profiling_id"])

    assert "spike" in json.dumps(look_back(20)["findings"] + look_back(20)["application"])
    assert look_back(32)["total"] == 0


@pytest.mark.long
def test_deleting_a_recorder_drops_the_past_and_ends_the_reader(fleet, past):
    with fleet.client() as client:
        for recorder in client.recorders():
            client.delete_recorder(recorder.name)
    agent = fleet.agents["alpha"]

    wait_for(lambda: not descendants_named(agent.pid, FLIGHT_READER_NAME), "the end")
    assert fleet.capture(pid=past.first.pid, last=60)["error"]["code"] == "not_recorded"


@pytest.mark.ci
def test_a_recording_has_collections_and_peers(fleet, processes):
    recorded = Recorded(fleet, processes).add_recorder()
    server = processes.target("supplier")
    client = processes.target("supplier", server.ready, recorded.name, env={"no_proxy": "*"})
    collecting = processes.target("collecting", "pressure", recorded.name, favoured=True)
    recorded.wait(client.pid, collecting.pid)

    def past_of(kind, process):
        return fleet.summary(fleet.capture(kind=kind, pid=process.pid, last=60)["profiling_id"])

    def has_collection():
        return any(each["function"] == "<garbage collection>" for each in past_of("cpu", collecting)["top"])

    wait_for(has_collection, "a collection in the recording", pause=0.3)
    processes.end(collecting)
    waits = wait_for(lambda: [w for w in past_of("wall", client)["waits"] if w["peer"]], "a peer", pause=0.3)
    assert [each["peer"] for each in waits] == [f"127.0.0.1:{server.ready}"]


@pytest.mark.ci
def test_a_recorder_can_keep_native_frames(fleet, processes, tmp_path):
    recorded = Recorded(fleet, processes).add_recorder(native=True)
    (tmp_path / recorded.name).mkdir()
    pid = processes.target("native_chain", compile_chain(tmp_path / recorded.name), "work", favoured=True).pid
    recorded.wait(pid, seconds=1.0)

    def well_sampled():
        found = fleet.summary(fleet.capture(kind="cpu", pid=pid, last=60)["profiling_id"])
        return found["samples"] >= 25 and found

    summary = wait_for(well_sampled, "25 samples", pause=0.5)

    assert {"spin", "middle", "back"} <= {each["function"] for each in summary["top"]}
    assert summary["quality"]["sampling"] == "nonpausing"
    assert "yes" in call_cli(fleet, "recorders").stdout
