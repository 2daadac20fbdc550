from dataclasses import replace

import pytest

from fleetprof.common.errors import FleetprofError
from fleetprof.profile.model import LoopUse
from fleetprof.profile.samples import StackFrame
from fleetprof.profile.stack_table import StackTable
from fleetprof.profile.summary.summarize import summarize, summarize_batch
from support.profiles import AWKWARD_NAMES, build, merge, render
from support.task_profiles import ACQUIRE, FETCH, GET, LOCK, READ, REQUEST, SERVER, exhausted, with_tasks

SENTENCE = "412 tasks wait in Semaphore.acquire, called from fetch_price (/srv/shop.py:31)"


def codes(profile):
    return [finding.code for finding in summarize(profile).findings]


def test_groups_come_largest_first_without_the_servers_own():
    summary = summarize(exhausted())

    assert ([group.count for group in summary.tasks], summary.idle_tasks) == ([412, 2], 1)
    assert (summary.tasks[0].detail, summary.tasks[0].frames[0].function) == (SENTENCE, "Semaphore.acquire")


def test_without_known_holders_those_further_in_the_function_are_named():
    (finding,) = summarize(exhausted()).findings

    assert finding.detail == (
        "2 tasks seem to hold the semaphore, and wait in StreamReader.read, called from fetch_price "
        f"(/srv/shop.py:32). Victims: {SENTENCE}."
    )


@pytest.mark.parametrize(
    ("group", "raised"),
    [
        (([REQUEST, FETCH, ACQUIRE], 4), []),
        (([REQUEST, FETCH, READ], 400), []),
        # Workers that wait for jobs, and requests that wait for a pooled connection.
        (([FETCH, GET], 40), []),
        (([REQUEST, FETCH, GET], 40), ["tasks_waiting"]),
        # Each has a semaphore of its own.
        (([FETCH, ACQUIRE], 40, {"lock": "Semaphore", "lock_waiters": 1}), []),
        (([FETCH, LOCK], 2, {"lock": "Lock", "lock_waiters": 2}), []),
        (([FETCH, LOCK], 2, {"lock": "Lock", "lock_waiters": 1}), ["possible_deadlock"]),
    ],
)
def test_only_contention_is_a_finding(group, raised):
    assert codes(with_tasks(group, (SERVER, 1))) == raised


def test_tasks_at_two_locks_are_no_deadlock_while_another_can_release_one():
    at_locks = ([FETCH, LOCK], 2, {"lock": "Lock", "lock_waiters": 1})

    assert codes(with_tasks(at_locks, ([FETCH._replace(line=40), READ], 1))) == []


def test_an_application_in_site_packages_keeps_its_tasks():
    installed = StackFrame("fetch_price", "/venv/lib/python3.12/site-packages/shop/prices.py", 31)
    (finding,) = summarize(with_tasks(([REQUEST, installed, ACQUIRE], 9))).findings

    assert finding.detail == "9 tasks wait in Semaphore.acquire, called from fetch_price (shop/prices.py:31)."


def test_a_batch_adds_groups_up_and_names_the_member_where_tasks_pile_up():
    counts = {1: 1, 2: 412, 3: 2, 4: 1}
    summary = summarize_batch(merge("stacks", [exhausted(count, pid) for pid, count in counts.items()]))
    group = summary.tasks[0]

    assert (group.count, group.pid, {each.pid: each.count for each in group.members}) == (416, 2, counts)
    assert [(outlier.pid, outlier.function) for outlier in summary.outliers] == [(2, "fetch_price")]
    assert summary.headline.startswith("pid 2 on web-1 has 412 tasks waiting in Semaphore.acquire")


def test_members_that_all_have_a_pile_are_no_outliers():
    summary = summarize_batch(merge("stacks", [exhausted(100 * pid, pid) for pid in (1, 2, 3, 4)]))

    assert (summary.outliers, [finding.evidence["pid"] for finding in summary.findings]) == ([], [4])


@pytest.mark.parametrize(
    ("blocked", "longest", "raised"), [(2, 0.0, False), (30, 0.0, True), (4, 0.15, True), (0, 0.0, False)]
)
def test_a_loop_is_blocked_by_a_large_share_or_by_one_long_call(blocked, longest, raised):
    profile = with_tasks()
    stacks = [(StackTable(profile).stack([REQUEST, FETCH]), blocked)] * bool(blocked)
    use = LoopUse(type="asyncio", readings=100, blocked=stacks, longest_seconds=longest)
    profile.processes[0].threads[0].loop = use

    assert codes(profile) == codes(merge("stacks", [profile])) == ["loop_blocked"] * raised


def test_task_seconds_are_not_merged_with_thread_seconds():
    threads = build("wall", {"MainThread": [([FETCH], 1, 1.0)]})
    with pytest.raises(FleetprofError, match=r"wall \(tasks\)"):
        merge("wall", [threads, replace(threads, tasks=True)])


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_the_formats_show_tasks_and_their_names_stay_text(format):
    rendered = render(format, exhausted(name=" ".join(AWKWARD_NAMES))).decode()

    assert "412 tasks wait in Semaphore.acquire" in rendered and "only waits for work" in rendered
    assert "\x1b" not in rendered and (format != "html" or "<img" not in rendered)


def test_groups_at_one_place_are_told_apart_by_a_caller_that_is_not_named_already():
    retry, cart, search = (
        FETCH._replace(line=35),
        StackFrame("cart", "/a.py", 1),
        StackFrame("search", "/a.py", 5),
    )
    groups = summarize(with_tasks(([cart, retry, FETCH, READ], 3), ([search, FETCH, READ], 2))).tasks

    assert [group.detail.partition(", under ")[2] for group in groups] == [
        "cart (/a.py:1)",
        "search (/a.py:5)",
    ]
