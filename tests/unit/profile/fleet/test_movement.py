import pytest

from fleetprof.common.errors import FleetprofError
from fleetprof.model.summary import Summary
from fleetprof.profile.fleet.merge import merge
from fleetprof.profile.fleet.movement import unmoved
from fleetprof.profile.summary.summarize import summarize, summarize_batch
from support.fleet_profiles import EVENT_WAIT, JOIN, LOAD_BATCH, app, counted, dumped, hung_job


def as_a_client_has_it(members):
    return Summary.model_validate_json(summarize_batch(merge("stacks", members)).model_dump_json())


def test_the_unmoved_process_is_named():
    dumps = [
        as_a_client_has_it([dumped([app("step", line)], pid=1), dumped(LOAD_BATCH, pid=2)])
        for line in (5, 6, 5)
    ]
    movement = unmoved(dumps)
    assert [(member.pid, member.function) for member in movement.unmoved] == [(2, "load_batch")]
    assert movement.lines()[:3] == [
        "1 of 2 processes hasn't moved in 3 dumps:",
        "  pid 2 on node-1: waiting in load_batch (app/main.py:12)",
        "Moved: pid 1 on node-1.",
    ]


def test_in_a_hung_job_the_rare_place_comes_first():
    lines = unmoved([as_a_client_has_it(hung_job())] * 3).lines()
    assert lines[0] == "64 of 64 processes haven't moved in 3 dumps:"
    assert lines[1].startswith("  rank 17 on node-4 (pid 1017): waiting in load_batch")
    assert "and 59 more: waiting in all_reduce" in lines[2]


def test_a_member_missing_from_a_dump_is_unknown():
    both = [dumped(LOAD_BATCH, pid=1), dumped(LOAD_BATCH, pid=2)]
    movement = unmoved([as_a_client_has_it(both), as_a_client_has_it(both[:1])])
    assert ([m.pid for m in movement.unmoved], movement.moved, [m.pid for m in movement.unknown]) == (
        [1],
        [],
        [2],
    )
    assert "Missing from a dump: pid 2 on node-1." in movement.lines()


def test_other_threads_count_only_when_the_main_one_is_parked():
    def with_worker(main):
        return unmoved([summarize(dumped(main, pid=1, others={"t": [app("beat", line)]})) for line in (1, 2)])

    assert with_worker(LOAD_BATCH).lines()[1].endswith("though other threads moved")
    assert with_worker([app("barrier"), *EVENT_WAIT]).unmoved[0].function == "barrier"
    assert with_worker(JOIN).lines() == ["The process moved between the 2 dumps."]


def test_changed_locals_are_progress():
    dumps = [dumped([app("poll")], pid=1) for _ in range(2)]
    for step, dump in enumerate(dumps):
        dump.processes[0].threads[0].dump.locals = [{"step": str(step)}]
    assert unmoved([summarize(dump) for dump in dumps]).unmoved == []


def test_names_are_safe_on_a_terminal():
    assert r"\x1b[2J" in unmoved([summarize(dumped([app("\x1b[2J")], pid=1))] * 2).lines()[1]


@pytest.mark.parametrize("profiles", [[dumped(LOAD_BATCH, pid=1)], [counted({"a": 1})] * 2])
def test_two_dumps_are_needed(profiles):
    with pytest.raises(FleetprofError, match="Two or more"):
        unmoved([summarize(profile) for profile in profiles])
