import json
from datetime import UTC, datetime, timedelta

from fleetprof.formats.report import Report
from fleetprof.formats.trace import render
from fleetprof.profile.model import Timeline
from support.fleet_profiles import app, process
from support.profiles import merge


def timed(runs, counts, *, kind, pid=1, late=0.0):
    profile = process({"MainThread": runs}, kind=kind, pid=pid, elapsed=len(counts))
    start, empty = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=late), [None] * len(counts)
    profile.processes[0].timeline = Timeline(
        started_at=start, slice_seconds=1.0, cores=empty, rss_bytes=empty
    )
    profile.processes[0].threads[0].samples_by_slice = counts
    return profile


def calls(report):
    events = json.loads(render(report))["traceEvents"]
    return [(e["pid"], e["name"], e["ts"] / 1e6, e["dur"] / 1e6) for e in events if e["ph"] == "X"]


def test_processes_have_their_own_lanes_on_one_clock_and_calls_nest():
    runs = [([app("main", 1), app("load")], 150), ([app("main", 2), app("fit")], 50)]
    members = [
        timed(runs, [100, 100], kind="wall", pid=pid, late=late) for pid, late in ((7, 0.0), (8, 0.25))
    ]

    assert calls(Report(merge("wall", members), merged=True)) == [
        (lane, name, start + late, seconds)
        for lane, late in ((1, 0.0), (2, 0.25))
        for name, start, seconds in (("main", 0, 2), ("load", 0, 1.5), ("fit", 1.5, 0.5))
    ]


def test_cpu_time_is_in_the_slices_in_which_it_was_spent():
    profile = timed([([app("main")], 30)], [10, 0, 20], kind="cpu")

    assert calls(Report(profile)) == [(1, "main", 0, 0.1), (1, "main", 2, 0.2)]
