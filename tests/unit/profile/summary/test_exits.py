"""A death keeps its place, in a result of an earlier release and under any filter."""

from datetime import UTC, datetime

import pytest

from fleetprof.common.errors import FleetprofError
from fleetprof.formats.brief import brief_text
from fleetprof.profile.fleet.merge import Merger
from fleetprof.profile.model import Dump, Profile
from fleetprof.profile.narrow import narrow
from fleetprof.profile.process_exit import Exit, LastSeen
from fleetprof.profile.result import PROFILE_JSON, Result, pack
from fleetprof.profile.summary.summarize import summarize, summarize_batch
from support.fleet_profiles import EVENT_WAIT, app, counted, process

WORK = [app("main"), app("work", 15)]


def stored_earlier(runs=((WORK, 300),), kind="wall", **ended):
    threads = {"MainThread": [(EVENT_WAIT, 300)], "work": runs}
    profile = process(threads, kind=kind, pid=7, exit=Exit(time=datetime.now(UTC), **ended))
    for thread in profile.processes[0].threads:
        thread.dump = Dump(stack=thread.runs[-1].stack, active=False, owns_gil=False)
        thread.samples_by_slice = [300]
    thread.cpu_seconds = 1.0
    earlier = PROFILE_JSON.dump_json(profile, exclude={"processes": {0: {"exit": {"last_seen", "is_death"}}}})
    return Result(pack(Profile(kind=kind, unit="seconds"), {"profile": earlier})).profile()


def death_in(profile):
    [found] = [each for each in summarize(profile).findings if each.code == "process_ended"]
    return found


@pytest.mark.parametrize("kind", ["wall", "cpu"])
def test_an_earlier_death_has_its_place_and_no_times(kind):
    found = death_in(narrow(stored_earlier(kind=kind, signal="SIGKILL"), thread="MainThread"))

    assert found.detail.endswith("SIGKILL. It was last seen in work (app/main.py:15) in thread work.")
    assert (found.evidence["frame"]["line"], found.evidence["thread"]) == (15, "work")
    assert found.evidence["seconds_before"] is None


def test_a_thread_that_naps_between_rounds_has_work():
    work = [([app("work", 15), app("spin")], 2), ([app("work", 15)], 8)] * 30

    assert "last seen in work" in death_in(stored_earlier(work, signal="SIGKILL")).detail


def test_an_earlier_shutdown_is_passed_over_and_a_clean_one_is_no_death():
    traceback = [EVENT_WAIT[0]._replace(function="_bootstrap_inner")]

    assert "last seen in work" in death_in(stored_earlier([(WORK, 299), (traceback, 1)], code=1)).detail
    assert not death_in(stored_earlier(code=0)).fault


@pytest.mark.parametrize("max_runs", [100, 3])
@pytest.mark.parametrize(("option", "name"), [("focus", "serve"), ("thread", "server")])
def test_a_filter_that_excludes_a_dead_member_keeps_its_death(option, name, max_runs):
    merger = Merger("wall", max_runs=max_runs)
    for pid in (1, 2, 3):
        member = counted({"serve": 500}, kind="wall", pid=pid)
        member.processes[0].threads[0].name = "server"
        merger.add(member)
    merger.add(stored_earlier(signal="SIGKILL"))
    batch = merger.result()

    narrowed = narrow(batch, **{option: name})
    assert death_in(narrowed).detail == death_in(batch).detail
    assert not summarize(narrowed).outliers
    with pytest.raises(FleetprofError, match="absent"):
        narrow(batch, **{option: "absent"})


def test_the_gravest_deaths_lead_and_nothing_is_said_twice():
    ends = [
        ("parse", {"code": 1}),
        ("charge", {"signal": "SIGTERM", "was_stuck": True}),
        *[("decode", {"signal": "SIGSEGV"})] * 3,
        ("resize", {"signal": "SIGABRT"}),
        *[("hoard", {"signal": "SIGKILL", "oom_killed": True})] * 2,
    ]
    merger = Merger("wall")
    for pid, (function, ended) in enumerate(ends, 1):
        seen = LastSeen(thread="", frames=[app(function)], seconds_before=0.04, stayed_seconds=6)
        exit = Exit(time=datetime.now(UTC), last_seen=seen, **ended)
        merger.add(counted({"serve" if pid > 1 else "parse": 500}, kind="wall", pid=pid, exit=exit))
    summary = summarize_batch(merger.result(), [])
    deaths = [each for each in summary.findings if each.code == "process_ended"]
    told = [(each.evidence["pid"], each.evidence["alike"]) for each in deaths]

    assert told == [(7, 2), (3, 3), (6, 1), (2, 1), (1, 1)]
    assert "2 other processes ended in the same way: pid 4" in deaths[1].detail
    assert sum("PYTHONFAULTHANDLER" in each.detail for each in deaths) == 1
    assert "and 7 more." in summary.headline
    assert summary.outliers
    assert [line[:6] for line in brief_text(summary).splitlines()[:3]] == ["Pid 7 ", "Pid 3 ", "Pid 6 "]
