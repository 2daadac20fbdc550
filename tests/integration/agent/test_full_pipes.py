"""A thread is marked only if the child that it waits for is blocked on a pipe that nobody else may read."""

from itertools import product

import pytest

from fleetprof_workers.probe.linux import pipes
from support.processes import Processes
from support.waiting import wait_for

METHODS, TIMEOUTS = ("fork", "spawn", "forkserver"), (0, 600)
WITH_MULTIPROCESSING = (
    "hangs_in_join",
    "hangs_behind_a_sibling",
    "hangs_on_a_socket_pair",
    "hangs_in_a_pool",
    "has_a_slow_consumer",
    "joins_a_slow_child_first",
)
WITH_SUBPROCESS = (
    "hangs_in_wait",
    "hangs_past_a_shell",
    "hangs_on_the_other_pipe",
    "reads_slowly",
    "has_a_slow_thread",
    "waits_in_a_thread",
    "waits_for_a_slow_child_first",
)
CHIEF = [
    ("hangs_in_join", "forkserver", 0),
    ("hangs_behind_a_sibling", "fork", 600),
    ("hangs_on_a_socket_pair", "fork", 0),
    ("hangs_past_a_shell", "fork", 600),
    ("has_a_slow_consumer", "fork", 0),
    ("has_a_slow_thread", "fork", 0),
    ("waits_for_a_slow_child_first", "fork", 600),
]


def check(agent, cases):
    with Processes() as started:
        pids = {case: started.target("joining", *case, wait=False).pid for case in cases}
        for case, pid in pids.items():
            wait_for(lambda pid=pid: pipes.blocked_writers(pid), f"a full pipe in {case}")

        def wrong_answers():
            calls = {case: agent.begin("stacks", pid) for case, pid in pids.items()}
            wrong = {}
            for case, call in calls.items():
                (process,) = agent.collect(*call).profile.processes
                marked = [thread.name for thread in process.threads if thread.full_pipe]
                assert case[0].startswith("hangs") or not marked, case
                if case[0].startswith("hangs") and marked != ["MainThread"]:
                    wrong[case] = marked
            return wrong

        # A second child may still have been starting.
        assert not (wrong_answers() and wrong_answers())


def test_full_pipes_and_their_healthy_twins(agent):
    check(agent, CHIEF)


@pytest.mark.long
@pytest.mark.parametrize("way", WITH_MULTIPROCESSING + WITH_SUBPROCESS)
def test_every_way_to_start_and_to_wait(agent, way):
    check(agent, list(product([way], METHODS if way in WITH_MULTIPROCESSING else ["fork"], TIMEOUTS)))
