from fleetprof.profile.model import Profile, ProfiledProcess
from fleetprof.profile.result import PROFILE_JSON, Result, pack
from fleetprof.profile.samples import NO_FRAME, SampleRun, add_up
from fleetprof.profile.stack_table import StackTable
from support.profiles import CHECKOUT, MAIN, shop


def test_a_table_numbers_each_frame_and_stack_once():
    profile = Profile(kind="cpu", unit="seconds")
    table = StackTable(profile)
    assert [table.stack(frames) for frames in ([MAIN, CHECKOUT], [MAIN], [MAIN, CHECKOUT])] == [0, 1, 0]
    assert (profile.frames, profile.stacks) == ([MAIN, CHECKOUT], [(0, 1), (0,)])
    assert StackTable(profile).stack([MAIN]) == 1


def test_no_stack_is_empty():
    profile = Profile(kind="cpu", unit="seconds")
    assert profile.frames_of(StackTable(profile).stack([])) == [NO_FRAME]


def test_runs_add_up_in_order_of_appearance():
    assert add_up([SampleRun(5, 1, 0.5), SampleRun(2, 2, 1.0), SampleRun(5, 3, 2.0)]) == [
        SampleRun(5, 4, 2.5),
        SampleRun(2, 2, 1.0),
    ]


def test_totals_span_threads_and_processes():
    assert [run.samples for run in shop(pids=(1, 5)).totals()] == [120, 20, 60]


def test_stored_data_with_fewer_or_more_fields_still_reads():
    stored = '{"kind": "cpu", "unit": "seconds", "later": 1, "processes": [{"pid": 3, "later": 2}]}'
    assert PROFILE_JSON.validate_json(stored).processes[0].total == 0


def test_variance_inflation_is_stored_under_its_released_name():
    process = ProfiledProcess(pid=1, variance_inflation=2.5)
    stored = Result(pack(Profile(kind="cpu", unit="seconds", processes=[process])))
    assert b'"clumping":2.5' in stored.attachment("profile")
    assert stored.profile().processes == [process]
