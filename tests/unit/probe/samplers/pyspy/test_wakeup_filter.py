import pytest

from fleetprof.profile.model import Dump, Profile, Thread
from fleetprof.profile.samples import SampleRun, StackFrame
from fleetprof.profile.stack_table import StackTable
from fleetprof_workers.probe.samplers.pyspy.wakeup_filter import without_woken_samples

LOOP = StackFrame("Runner.run", "/usr/lib/python3.12/asyncio/runners.py", 118)
NAP = StackFrame("poll", "/srv/app.py", 3)
SLEEP = StackFrame("main", "/srv/app.py", 5)
WORK = StackFrame("handle", "/srv/app.py", 9)


def kept(samples, cpu_seconds, dumped_at=None, activity="other"):
    """Over 10 s at 100 Hz. Gives the samples that are left, by frame."""
    profile = Profile(kind="cpu", unit="seconds")
    table = StackTable(profile)
    runs = [
        SampleRun(table.stack([frame]), 1, 0.01) for frame, count in samples.items() for _ in range(count)
    ]
    dump = dumped_at and Dump(stack=table.stack([dumped_at]), active=False, owns_gil=False, activity=activity)
    thread = Thread(thread_id=1, runs=runs, dump=dump, cpu_seconds=cpu_seconds)
    left = without_woken_samples(profile, thread, pauses=1000, elapsed=10, only_sleeps=SLEEP.__eq__)
    assert sum(run.weight for run in left) == pytest.approx(0.01 * sum(run.samples for run in left))
    return {frame: sum(r.samples for r in left if r.stack == table.stack([frame])) for frame in samples}


def test_a_parked_thread_loses_the_line_that_it_sleeps_on():
    assert kept({NAP: 200, WORK: 2}, 0.05, NAP) == {NAP: 0, WORK: 2}
    assert kept({NAP: 200}, 0.05) == {NAP: 0}


def test_a_mostly_idle_thread_loses_only_what_its_cpu_time_rules_out():
    assert kept({LOOP: 60, WORK: 50}, 0.6) == {LOOP: 10, WORK: 50}
    assert kept({NAP: 60, WORK: 90}, 0.6, NAP) == {NAP: 0, WORK: 90}
    assert kept({LOOP: 60, WORK: 50}, 1.2) == {LOOP: 60, WORK: 50}


def test_a_line_that_only_sleeps_never_stands_in_for_work_that_was_missed():
    assert kept({SLEEP: 60, WORK: 10}, 0.6, SLEEP) == {SLEEP: 0, WORK: 10}


def test_work_is_never_taken_for_sleep():
    assert kept({LOOP: 300, WORK: 700}, 5.0) == {LOOP: 300, WORK: 700}
    assert kept({WORK: 400}, 2.0, WORK, "gil") == {WORK: 400}
    assert kept({WORK: 2}, 0.02) == {WORK: 2}
