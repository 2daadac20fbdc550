from dataclasses import replace

import pytest

from fleetprof.formats.shared.hang_wording import tree_lines
from fleetprof.model.summary import MissingMember
from fleetprof.profile.model import LockWait, LoopUse, TaskStack, ThreadMovement
from fleetprof.profile.narrow import narrow
from fleetprof.profile.samples import StackFrame
from fleetprof.profile.stack_table import StackTable
from fleetprof.profile.summary.summarize import summarize, summarize_batch
from support.fleet_profiles import (
    ALL_REDUCE,
    EVENT_WAIT,
    JOIN,
    LOAD_BATCH,
    SITE,
    STDLIB,
    app,
    deadlocked,
    dumped,
    hung_job,
    process,
)
from support.profiles import merge, render
from support.task_profiles import FETCH, IDLE_LOOP, LOCK, READ, REQUEST, exhausted, with_tasks

GET_DATA = [app("train", 28), StackFrame("_get_data", f"{SITE}/torch/utils/data/dataloader.py", 1)]
FORK = [app("train", 27), StackFrame("Popen._launch", f"{STDLIB}/multiprocessing/popen_fork.py", 71)]
IDLE_LOADER = [*FORK, StackFrame("Queue.get", f"{STDLIB}/multiprocessing/queues.py", 113)]


def rank(number, stack, size=4, **options):
    labels = {"role": "training-rank", "rank": str(number), "world_size": str(size)}
    return dumped(stack, pid=100 + number, labels=labels, **options)


def report(members, *missing, **options):
    return summarize_batch(merge("stacks", members), missing, **options)


def test_one_tree_shows_where_the_ranks_part():
    stacks = [ALL_REDUCE, LOAD_BATCH, ALL_REDUCE, ALL_REDUCE]
    summary = report([rank(number, [app("main"), *stack]) for number, stack in enumerate(stacks)])

    assert [(branch.depth, branch.ranks, branch.frames[-1].function) for branch in summary.tree] == [
        (0, [0, 1, 2, 3], "main"),
        (1, [1], "SocketIO.readinto"),
        (1, [0, 2, 3], "all_reduce"),
    ]
    assert tree_lines(report(hung_job(stuck=None))) == []


def test_a_rank_is_missing_only_if_no_process_has_it():
    members = [rank(number, ALL_REDUCE, 6) for number in (0, 1, 5)]
    failed = MissingMember(node_id="node-1", pid=9, code="timeout", rank=2)

    assert report(members).headline.startswith("Missing: ranks 2-4 are not among")
    assert "None stands out" not in report(members).headline
    assert report(members, failed).missing_ranks == [3, 4]
    assert report(members, whole_job=False).missing_ranks == []


def test_a_rank_and_its_stuck_loader_are_one_story():
    members = [rank(number, GET_DATA if number == 3 else ALL_REDUCE) for number in range(4)]
    for number in range(4):
        stack = [*FORK, app("read_shard")] if number == 3 else IDLE_LOADER
        labels = {"role": "data-loader", "rank": str(number)}
        members.append(dumped(stack, pid=809 + number, parent_pid=100 + number, labels=labels))
    summary = report(members)

    assert summary.headline.endswith(
        "rank 3 on node-1 waits for its loader, pid 812, which is in read_shard."
    )
    assert [outlier.pid for outlier in summary.outliers] == [103]


def test_one_collective_from_different_lines_is_a_mismatch_even_for_half_the_ranks():
    other = [app("train", 44), ALL_REDUCE[1]]
    [finding] = report([rank(number, other if number % 2 else ALL_REDUCE) for number in range(4)]).findings

    assert "in one collective from different lines" in finding.detail
    assert [call["ranks"] for call in finding.evidence["calls"]] == [[0, 2], [1, 3]]
    assert report([rank(number, ALL_REDUCE) for number in range(4)]).findings == []


def test_ranks_that_get_through_their_steps_are_not_hung():
    members = [rank(n, LOAD_BATCH if n == 3 else ALL_REDUCE, watched_seconds=0.25) for n in range(4)]
    for member in members:
        member.processes[0].threads[0].progress = ThreadMovement(cpu_seconds=0.1, wakeups=20)
    assert (report(members).outliers, report(members).findings) == ([], [])
    assert report(members).headline.startswith("No rank looks stuck: all 4 ")


def test_ranks_on_a_crowded_node_are_not_hung_if_their_stacks_change():
    members = [rank(n, LOAD_BATCH if n == 3 else ALL_REDUCE, watched_seconds=1.0) for n in range(4)]
    for member in members:
        earlier = [StackTable(member).stack([app("step")])]
        member.processes[0].threads[0].progress = ThreadMovement(
            cpu_seconds=0.005, wakeups=3, earlier_stacks=earlier
        )
    assert report(members).outliers == []


def test_a_busy_background_thread_hides_no_hang():
    options = {"others": {"logger": [app("upload")]}, "watched_seconds": 1.0}
    members = [rank(n, LOAD_BATCH if n == 3 else ALL_REDUCE, **options) for n in range(4)]
    for member in members:
        main, logger = member.processes[0].threads
        main.progress, logger.progress = (
            ThreadMovement(cpu_seconds=0, wakeups=0),
            ThreadMovement(cpu_seconds=0.2, wakeups=50),
        )
    assert report(members).headline == "3 wait in all_reduce; rank 3 on node-1 is in load_batch."


def test_a_rank_that_is_stuck_in_another_thread_is_found():
    members = [rank(n, JOIN, others={"trainer": LOAD_BATCH if n == 2 else ALL_REDUCE}) for n in range(4)]
    assert report(members).headline == "3 wait in all_reduce; rank 2 on node-1 is in load_batch."


def blocked_loop(pid):
    profile = with_tasks(pid=pid)
    blocked = [(StackTable(profile).stack([REQUEST, FETCH]), 30)]
    profile.processes[0].threads[0].loop = LoopUse(type="asyncio", readings=30, blocked=blocked)
    return profile


@pytest.mark.parametrize("kind", ["stacks", "wall"])
@pytest.mark.parametrize(
    ("member", "opening"),
    [
        (lambda pid: exhausted(pid=pid), "Tasks wait in"),
        (blocked_loop, "Event loop blocked in"),
        (lambda pid: with_tasks(([FETCH, LOCK], 2, {"deadlocked": 2}), pid=pid), "Possible deadlock in"),
    ],
)
def test_members_that_are_all_stuck_alike_are_not_called_fine(member, opening, kind):
    unit = "threads" if kind == "stacks" else "seconds"
    members = [replace(member(pid), kind=kind, unit=unit) for pid in (1, 2, 3)]
    headline = summarize_batch(merge(kind, members)).headline

    assert headline.startswith(f"{opening} fetch_price: pid 1 on web-1 and 2 more.")
    assert "stands out" not in headline


def test_a_filter_that_hides_a_busy_holder_makes_no_deadlock():
    profile = dumped([app("count")], pid=1, others={"holder": [app("rebuild")]}, watched_seconds=1.0)
    waiter, holder = profile.processes[0].threads
    waiter.lock_frame, waiter.lock = 0, LockWait(holder=holder.thread_id, owner_was_read=True)
    waiter.progress, holder.progress = (
        ThreadMovement(cpu_seconds=0, wakeups=0),
        ThreadMovement(cpu_seconds=1, wakeups=0),
    )

    for shown in (profile, narrow(profile, thread="MainThread")):
        assert [finding.code for finding in summarize(shown).findings] == ["lock_wait"]


@pytest.mark.parametrize(("before", "now", "codes"), [(1, 4, []), (4, 1, []), (2, 2, ["lock_wait"])])
def test_waits_for_a_lock_that_soon_end_are_a_finding_only_if_the_queue_lasts(before, now, codes):
    profile = dumped(
        [app("count")], pid=1, others={name: [app("count")] for name in "abc"}, watched_seconds=0.25
    )
    elsewhere = StackTable(profile).stack([app("parse")])
    for number, thread in enumerate(profile.processes[0].threads):
        earlier = thread.dump.stack if number < before else elsewhere
        thread.progress = ThreadMovement(
            cpu_seconds=0, wakeups=1, earlier_stacks=[earlier, thread.dump.stack]
        )
        if number < now:
            thread.lock_frame, thread.lock = 0, LockWait()

    assert [finding.code for finding in summarize(profile).findings] == codes


def test_a_few_waiting_tasks_open_the_headline_because_their_loops_look_idle():
    call_next = StackFrame("call_next", f"{SITE}/starlette/middleware/base.py", 158)
    middleware, view = ([REQUEST, app("add_version"), call_next], 3), ([REQUEST, FETCH, READ], 2)
    summary = report([with_tasks(middleware, view, pid=pid) for pid in (1, 2)])

    assert summary.headline.startswith("4 tasks wait in StreamReader.read, called from fetch_price")
    assert summary.findings == []


def test_a_rank_in_another_collective_is_odd_beside_a_stuck_one():
    barrier = [app("train", 44), ALL_REDUCE[1]._replace(function="barrier")]
    stacks = [ALL_REDUCE, LOAD_BATCH, ALL_REDUCE, barrier, ALL_REDUCE]
    summary = report([rank(number, stack, 5) for number, stack in enumerate(stacks)])

    assert {outlier.pid: outlier.next_command for outlier in summary.outliers} == {
        pid: f"fleetprof stacks --pid {pid} --node node-1 --repeat 3" for pid in (101, 103)
    }


def test_each_job_has_its_own_tree():
    stuck = [rank(number, LOAD_BATCH if number == 1 else ALL_REDUCE) for number in range(4)]
    other = [rank(number, ALL_REDUCE, 3, node="node-2") for number in range(3)]

    assert [(branch.ranks, branch.odd) for branch in report(stuck + other).tree] == [
        ([1], True),
        ([0, 2, 3], False),
        ([0, 1, 2], False),
    ]


def test_many_equal_deadlocks_hide_no_other_and_are_counted_apart():
    summary = report([deadlocked("refund" if pid == 9 else "reserve", pid) for pid in range(1, 10)])

    assert summary.headline.startswith(
        "Possible deadlock in reserve: pid 1 on node-1 and 7 more. "
        "1 other process may be deadlocked elsewhere."
    )
    assert "thread worker stayed blocked on a lock in refund" in summary.findings[1].detail


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_a_deadlock_comes_before_your_code(format):
    text = render(format, replace(deadlocked("reserve"), kind="wall", unit="seconds"))
    assert text.index(b"deadlocked") < text.index(b"Your code")


@pytest.mark.parametrize("kind", ["stacks", "wall"])
def test_a_wait_for_a_pool_is_named_but_opening_a_connection_is_not(kind):
    pool = [app("export", 7), StackFrame("QueuePool._do_get", f"{SITE}/sqlalchemy/pool/impl.py", 155)]
    waits = [StackFrame("Queue.get", f"{SITE}/sqlalchemy/util/queue.py", 199), EVENT_WAIT[1]]
    connects = [StackFrame("connect", f"{SITE}/psycopg/connection.py", 9)]
    [finding], none = (
        summarize(process({"t": [([*pool, *end], 1000)]}, kind=kind)).findings for end in (waits, connects)
    )

    assert (
        "for a free connection" in finding.detail and "called from export (app/main.py:7)" in finding.detail
    )
    assert none == []


@pytest.mark.parametrize(("served", "requests", "is_fault"), [(0, 1, True), (9, 1, False), (9, 5, True)])
def test_a_few_requests_in_flight_are_no_fault_if_others_were_served(served, requests, is_fault):
    runs = [(IDLE_LOOP, 1000), *[([REQUEST, FETCH], served)] * bool(served)]
    profile = process({"MainThread": runs}, kind="wall", cpu_seconds=0.05)
    stack = StackTable(profile).stack([REQUEST, FETCH, READ])
    profile.processes[0].tasks = [TaskStack(type="asyncio", stack=stack, count=requests)]

    assert ("tasks_waiting" in [finding.code for finding in summarize(profile).findings]) == is_fault
