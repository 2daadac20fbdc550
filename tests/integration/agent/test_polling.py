"""`polls` is set for a thread that only its own timer wakes, and for no thread that gets anywhere."""

import pytest

from support.postgres import postgres
from support.pythons import builds, python_of
from support.waiting import wait_for

IN_DATABASE = (
    "stuck_in_a_statement",
    "runs_statements",
    "runs_statements_in_step_with_the_timer",
    "runs_longer_statements",
)
OTHERS = (
    "stuck_in_select",
    "receives",
    "stuck_on_a_queue",
    "takes_jobs",
    "stuck_in_epoll",
    "stuck_on_a_child",
    "writes_between_sleeps",
)


def check(agent, pid, names):
    unseen = {name for name in names if name.startswith("stuck")}

    # A thread that now and then waits for the GIL is not marked, so a stuck one may need another dump.
    def has_seen_all():
        (process,) = agent.capture("stacks", pid, repeat=2, interval=0.8).profile.processes
        polling = {thread.name for thread in process.threads if thread.progress.polls} & set(names)
        assert all(name.startswith("stuck") for name in polling), polling
        unseen.difference_update(polling)
        return not unseen

    wait_for(has_seen_all, "each stuck thread to be marked", 30)


def test_a_timer_is_told_from_events(agent, processes):
    names = (*IN_DATABASE, "receives", "takes_jobs", "writes_between_sleeps")
    with postgres() as url:
        check(agent, processes.target("waking", *names, env={"DATABASE_URL": url}).pid, names)


@pytest.mark.long
def test_a_statement_is_seen_to_be_stuck_while_another_thread_takes_the_gil(agent, processes):
    names = (*IN_DATABASE, "stuck_on_a_child", "computes")
    with postgres() as url:
        check(agent, processes.target("waking", *names, env={"DATABASE_URL": url}).pid, names)


@pytest.mark.long
@pytest.mark.parametrize("version", builds())
def test_the_waits_of_each_python(agent, processes, version):
    check(agent, processes.target("waking", *OTHERS, python=python_of(version)).pid, OTHERS)
