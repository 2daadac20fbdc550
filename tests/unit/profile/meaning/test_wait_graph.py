"""Who is blamed when waits form chains, cycles and queues."""

import random
from dataclasses import replace

import pytest

from fleetprof.profile.model import LockWait, Resource, ThreadMovement
from fleetprof.profile.narrow import narrow
from fleetprof.profile.samples import StackFrame
from fleetprof.profile.summary.summarize import summarize, summarize_batch
from support.fleet_profiles import EVENT_WAIT, JOIN, SITE, STDLIB, app, dumped, process
from support.profiles import merge
from support.task_profiles import ACQUIRE, FETCH, READ, REQUEST, with_tasks

POOL = [StackFrame("QueuePool._do_get", f"{SITE}/sqlalchemy/pool/impl.py", 9), EVENT_WAIT[1]]
RESULT = [StackFrame("Future.result", f"{STDLIB}/concurrent/futures/_base.py", 9), EVENT_WAIT[1]]
SEMAPHORE = [StackFrame("Semaphore.acquire", f"{STDLIB}/threading.py", 9), EVENT_WAIT[1]]
WORKER = StackFrame("_WorkItem.run", f"{STDLIB}/concurrent/futures/thread.py", 9)
EXECUTE = StackFrame("DefaultDialect.do_execute", f"{SITE}/sqlalchemy/engine/default.py", 9)


def watched(stacks, locks=None, resources=(), busy=()):
    """`locks` maps a waiter to the holder. A resource is its type, its size, its waiters and its holders."""
    profile = dumped(JOIN, pid=1, others=stacks, watched_seconds=1.0)
    threads = {thread.name: thread for thread in profile.processes[0].threads}
    for name, thread in threads.items():
        thread.progress = ThreadMovement(cpu_seconds=float(name in busy), wakeups=0)
        if holder := (locks or {}).get(name):
            thread.lock_frame = profile.stacks[thread.dump.stack][-1]
            thread.lock = LockWait(holder=threads[holder].thread_id, owner_was_read=True)
    for type, size, *names in resources:
        waiting, holding = ([threads[name].thread_id for name in each] for each in names)
        resource = Resource(type=type, size=size, waiting_threads=waiting, holding_threads=holding)
        profile.processes[0].resources.append(resource)
    return profile


def faults(profile):
    return [finding for finding in summarize(profile).findings if finding.fault]


def test_only_the_end_of_a_chain_is_its_root():
    stacks = {"a": [app("ask"), *POOL], "b": [app("ask"), *POOL], "m": [app("audit")], "r": [app("rebuild")]}
    summary = summarize(watched(stacks, {"m": "r"}, [("pool", 1, "ab", "m")], busy="r"))

    assert [finding.detail.partition(" (")[0] for finding in summary.findings] == ["Thread r is in rebuild"]
    assert [thread.blame for thread in summary.threads] == [None, "victim", "victim", "victim", "root"]


def test_each_cycle_has_its_own_victims():
    found = faults(watched({name: [app(name)] for name in "abcde"}, dict(zip("abcde", "badcc", strict=True))))
    blocked = [[thread["name"] for thread in each.evidence["blocked"]] for each in found]

    assert blocked == [["a", "b"], ["c", "d", "e"]]


@pytest.mark.parametrize(("size", "is_deadlock"), [(1, True), (2, False), (None, False)])
def test_a_semaphore_is_deadlocked_only_if_all_its_holders_are_known(size, is_deadlock):
    profile = watched({"a": [app("send"), *SEMAPHORE]}, resources=[("semaphore", size, "a", "a")])
    assert ("possible_deadlock" in [each.code for each in faults(profile)]) == is_deadlock


@pytest.mark.parametrize("locks", [{"a": "b", "b": "a", "c": "a"}, {"a": "b", "b": "c"}])
def test_one_thread_of_a_deadlock_has_the_answer_and_the_blame_that_it_has_in_the_whole(locks):
    profile = watched({name: [app(name)] for name in "abcxy"}, locks | {"x": "y", "y": "x"})
    profile.processes[0].dumps = 2
    for thread in profile.processes[0].threads:
        thread.progress.earlier_stacks = [thread.dump.stack]
    blame = {thread.name: thread.blame for thread in summarize(profile).threads}
    [whole] = [each.detail for each in faults(profile) if "thread a" in each.detail]
    for name in "abc":
        for choice in ({"thread": name}, {"focus": name}):
            part = narrow(profile, **choice)
            assert [each.detail for each in faults(part)] == [whole]
            assert [(each.name, each.blame) for each in summarize(part).threads] == [(name, blame[name])]
            batch = summarize_batch(narrow(merge("stacks", [profile]), **choice))
            assert [each.thread for each in (*batch.groups, *batch.movement.unmoved)] == [name, name]


def test_a_filter_that_hides_the_workers_makes_no_fault():
    profile = watched({"a": [app("gather"), *RESULT], "w": [WORKER, app("resize")]}, busy="w")
    assert faults(profile) == faults(narrow(profile, thread="a")) == []


@pytest.mark.parametrize(
    ("runner", "count"), [("flask/app.py:wsgi_app", 1), ("celery/app/trace.py:trace_task", 0)]
)
def test_a_second_in_a_child_is_a_fault_in_a_request_but_not_in_a_job(runner, count):
    file, function = runner.split(":")
    child = StackFrame("Popen._try_wait", f"{STDLIB}/subprocess.py", 9)
    assert (
        len(faults(watched({"a": [StackFrame(function, f"{SITE}/{file}", 9), app("convert"), child]})))
        == count
    )


@pytest.mark.parametrize(
    ("end", "count"), [(READ, 1), (StackFrame("sleep", f"{STDLIB}/asyncio/tasks.py", 9), 0)]
)
def test_requests_that_all_stay_are_a_fault_unless_they_are_streams(end, count):
    assert len(faults(with_tasks(([REQUEST, FETCH, end], 6, {"stayed": 6})))) == count


@pytest.mark.parametrize(("stayed", "count"), [(0, 0), (1, 1)])
def test_tasks_at_a_semaphore_are_a_fault_only_if_one_stays(stayed, count):
    assert len(faults(with_tasks(([REQUEST, FETCH, ACQUIRE], 26, {"stayed": stayed})))) == count


@pytest.mark.parametrize(("waited", "worked", "count"), [(600, 400, 1), (1, 2, 0)])
def test_a_wait_for_a_pool_counts_by_its_time_wherever_the_dump_found_the_thread(waited, worked, count):
    runs = [([app("query"), EXECUTE], worked), ([app("query"), *POOL], waited)]
    profile = process(dict.fromkeys("abc", runs), kind="wall")
    for thread in profile.processes[0].threads:
        thread.dump = replace(dumped(JOIN, pid=1).processes[0].threads[0].dump, stack=0)

    assert [each.code for each in faults(profile)] == ["lock_wait"] * count


def test_any_graph_under_any_filter_blames_only_threads_that_wait_or_hold():
    for seed in range(150):
        rng, names = random.Random(seed), "abcdef"
        stacks = {name: [app(name), *rng.choice([[], POOL, RESULT, SEMAPHORE])] for name in names}
        locks = {name: rng.choice(names) for name in names if len(stacks[name]) == 1 and rng.random() < 0.7}
        types = rng.choices(["pool", "executor", "future", "semaphore", "import"], k=2)
        resources = [(t, rng.choice([None, 1, 2]), rng.sample(names, 2), rng.sample(names, 1)) for t in types]
        profile = watched(stacks, locks, resources, busy=rng.sample(names, 1))
        for options in ({}, {"fold_idle": True}, {"thread": "a"}, {"focus": "b"}):
            summary = summarize(narrow(profile, **options))
            assert all(thread.blame is None for thread in summary.threads if thread.name == "MainThread")
            assert not any("0 jobs" in finding.detail for finding in summary.findings)


@pytest.mark.parametrize(("holders_stayed", "is_fault"), [(1, False), (2, True)])
def test_a_throttle_is_a_fault_only_if_it_lets_nothing_through(holders_stayed, is_fault):
    waiters = ([FETCH, ACQUIRE], 300, {"stayed": 299, "holders": [(1, 2)], "unmoved": False})
    [finding] = summarize(with_tasks(waiters, ([FETCH, READ], 2, {"stayed": holders_stayed}))).findings

    assert (finding.code, finding.fault, "Victims" in finding.detail) == ("tasks_waiting", is_fault, is_fault)


@pytest.mark.parametrize(("readings", "count"), [(75, 1), (50, 0)], ids=["waits", "runs"])
def test_a_pools_threads_wait_for_a_lock_only_beyond_their_idle_time(readings, count):
    idle = [StackFrame("_worker", WORKER.file, 9)]
    runs = [(idle, 500), ([*idle, WORKER, app("price", 5)], 250), ([*idle, WORKER, app("price", 6)], 250)]
    profile = process(dict.fromkeys("abcd", runs), kind="wall")
    for thread in profile.processes[0].threads:
        thread.lock_frame = profile.frames.index(app("price", 5))
        thread.readings = {"lock": readings, "running": 100 - readings}

    assert [each.evidence["waiting_share"] for each in faults(profile)] == [0.5] * count


@pytest.mark.parametrize(("others", "is_lost"), [([], True), ([([FETCH._replace(line=32), READ], 1)], False)])
def test_a_few_requests_that_stay_at_a_semaphore_are_a_fault(others, is_lost):
    [found] = faults(with_tasks(([REQUEST, FETCH, ACQUIRE], 2, {"stayed": 2}), *others))

    assert ("may not have been released" in found.detail) == is_lost
    assert faults(with_tasks(([REQUEST, FETCH, ACQUIRE], 2, {"stayed": 1}), *others)) == []
