"""What the reader says that threads and tasks wait for, and who holds it."""

import pytest

from support.pythons import ALL, python_of
from support.waiting import wait_for

# One from each side of the changes to frames, to `with` and to queues.
_MARKS = {"3.10": pytest.mark.ci, "3.14": ()}
BUILDS = [pytest.param(each, marks=_MARKS.get(each, pytest.mark.long)) for each in ALL]
OF_THREADS = [
    ("executor", "ThreadPoolExecutor", 1, 1, ["nested_0"], ["nested_0"]),
    ("executor", "ThreadPoolExecutor", 1, 1, ["wants_queued"], ["jobs_0"]),
    ("future", "Future", None, 0, ["wants_any", "wants_running"], ["jobs_0"]),
    ("future", "Future", None, 0, ["wants_unowned"], []),
    ("import", "slow_module", None, 0, ["wants_import"], ["imports"]),
    ("semaphore", "BoundedSemaphore", 2, 0, ["wants_permit"], ["has_permit", "has_permit_inside"]),
]
DEFAULT_EXECUTOR = (
    "executor",
    "ThreadPoolExecutor",
    2,
    3,
    ["offloads_later"] * 3,
    ["default_0", "default_1"],
)


def resources(captured):
    """With threads by their names, and tasks by their outermost functions."""
    profile, (process,) = captured.profile, captured.profile.processes
    names = {thread.thread_id: thread.name for thread in process.threads}

    def named(threads, tasks):
        stacks = [process.tasks[index].stack for index, count in tasks for _ in range(count)]
        functions = [profile.frames_of(stack)[0].function.rpartition(".")[2] for stack in stacks]
        return sorted([*map(names.get, threads), *functions])

    return sorted(
        (
            each.type,
            each.name,
            each.size,
            each.queued,
            named(each.waiting_threads, each.waiting_tasks),
            named(each.holding_threads, each.holding_tasks),
        )
        for each in process.resources
    )


def assert_settles(agent, pid, expected):
    """Its threads may still be on their way to their waits."""
    wait_for(lambda: resources(agent.capture("stacks", pid)) == sorted(expected), f"it to show {expected}")


@pytest.mark.parametrize("build", BUILDS)
def test_semaphores_executors_futures_and_imports(agent, processes, tmp_path, build):
    pid = processes.target("exhausted", tmp_path, python=python_of(build)).pid

    assert_settles(agent, pid, [*OF_THREADS, DEFAULT_EXECUTOR])
    if build == "3.14":
        assert resources(agent.capture("wall", pid, 0.1)) == sorted([*OF_THREADS, DEFAULT_EXECUTOR])


def test_with_room_nothing_is_waited_for(agent, processes, tmp_path):
    assert_settles(agent, processes.target("exhausted", tmp_path, "healthy").pid, [])


@pytest.mark.ci
def test_the_pools_of_libraries(agent, processes, tmp_path):
    users = [
        ("AsyncAdaptedQueuePool", "async_query"),
        ("AsyncConnectionPool", "async_httpx"),
        ("BlockingConnectionPool", "async_redis"),
        ("BlockingConnectionPool", "get_redis"),
        ("ConnectionPool", "get_httpx"),
        ("HTTPConnectionPool", "get_urllib3"),
        ("QueuePool", "query"),
        ("TCPConnector", "async_aiohttp"),
    ]
    pools = [("pool", name, 1, 0, [user] * 2, [user]) for name, user in users]
    threads = ("executor", "CapacityLimiter", 1, 2, ["offload"] * 2, ["AnyIO worker thread", "offload"])

    assert_settles(agent, processes.target("exhausted_pools", tmp_path).pid, [*pools, threads])


@pytest.mark.long
def test_large_pools_of_libraries_are_not_waited_for(agent, processes, tmp_path):
    assert_settles(agent, processes.target("exhausted_pools", tmp_path, "healthy").pid, [])


@pytest.mark.parametrize("build", BUILDS)
def test_a_plain_locks_holder_is_read_from_its_with_block(agent, processes, build):
    pid = processes.target("plain_locks", python=python_of(build)).pid
    (process,) = agent.capture("stacks", pid, repeat=2, interval=0.05).profile.processes
    names = {thread.thread_id: thread.name for thread in process.threads}
    read = {t.name: names[t.lock.holder] for t in process.threads if t.lock and t.lock.owner_was_read}

    assert read == {"wants_shop": "has_shop", "wants_depot": "has_depot"}
    assert {thread.name for thread in process.threads if thread.progress.frames_changed} == {"counts"}


@pytest.mark.parametrize("mode", ["stuck", "healthy"])
def test_one_call_that_never_ends_is_told_from_many_on_one_line(agent, processes, mode):
    pid = processes.target("one_line", mode).pid

    def frames_changed():
        (process,) = agent.capture("stacks", pid, repeat=2, interval=0.05).profile.processes
        return process.threads[0].progress.frames_changed

    wait_for(lambda: frames_changed() is (mode == "healthy"), "it to be in its match")
