import pytest

from fleetprof.model.recorders import RECORDING_RATE
from support.recording import Recorded
from support.tangled import impossible, names_of
from support.waiting import wait_for


@pytest.mark.ci
def test_code_that_lives_briefly_is_recorded_under_its_own_caller(fleet, processes):
    recorded = Recorded(fleet, processes).add_recorder()
    target = processes.target("tangled", "unique", 0.03, recorded.name)
    recorded.wait(target.pid, seconds=4)
    id = fleet.capture(kind="wall", pid=target.pid, last=60)["profiling_id"]
    lines = fleet.http.get(f"/profiles/{id}/result", params={"format": "collapsed"}).text.splitlines()
    stacks = {
        names_of(frame.partition(" (")[0] for frame in line.rpartition(" ")[0].split(";")) for line in lines
    }

    assert impossible(stacks, target) == []
    assert {stack[2] for stack in stacks if stack[-1] == "burn"} == {"left_fresh", "right_fresh"}


@pytest.mark.ci
def test_a_process_that_is_too_costly_for_the_full_rate_is_named_with_its_real_rate(fleet, processes):
    recorded = Recorded(fleet, processes).add_recorder()
    costly = processes.target("odd", "many_awake", recorded.name)

    state = wait_for(lambda: (state := recorded.state())["problem"] and state, "a problem", 60, pause=0.2)
    assert f"pid {costly.pid}, at {state['rate']:g} Hz" in state["problem"]["detail"]
    assert state["rate"] < 0.8 * RECORDING_RATE
