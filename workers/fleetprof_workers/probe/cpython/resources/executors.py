"""Pools of threads that have a backlog, and the futures for which threads wait."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.objects import Objects
from fleetprof_workers.probe.cpython.resources.model import FoundResource, StackIndex
from fleetprof_workers.probe.cpython.tasks.model import Task

_THREAD, _BASE = "/concurrent/futures/thread.py", "/concurrent/futures/_base.py"
_ANYIO = "/anyio/_backends/_asyncio.py"
# Functions that wait for futures, and their variable for the future or for the set of those.
_FUTURE_WAITS = {"result": "self", "exception": "self", "wait": "not_done", "as_completed": "pending"}
_MAX_JOBS = 5000
_MAX_ENDINGS = 4
_MAX_QUEUED = 2**32


class Executors:
    """`awaited` has the futures that each task waits for."""

    def __init__(self, awaited: Mapping[int, Sequence[int]]) -> None:
        self._awaited = awaited
        # By work queue. A long queue is read only once.
        self._queued_futures: dict[int, set[int]] = {}

    def find(self, stack_index: StackIndex) -> dict[int, FoundResource]:
        waiters: dict[int, set[int]] = defaultdict(set)
        found: dict[int, FoundResource] = {}
        runners = {
            future: worker
            for stacks, depth in stack_index.at((_THREAD, "run"))
            for worker, future in stack_index.values(stacks, depth, "self.future")
        }
        for waiter, future, is_alone in _future_waits(stack_index):
            waiters[future].add(waiter)
            if is_alone or future in runners:
                holders = {runners[future]} if future in runners else set()
                name = stack_index.instances.class_name(future)
                found[future] = FoundResource("future", name, waiters=waiters[future], holders=holders)
        for queue, executor in _backlogs(stack_index):
            found[queue] = executor
            if not (waiters or self._awaited):
                continue
            queued = self._futures_in(stack_index, queue).difference(runners)
            for future in queued.intersection(waiters):
                executor.waiters |= waiters[future]
                found.pop(future, None)
            executor.waiters |= {task for task, each in self._awaited.items() if not queued.isdisjoint(each)}
        return found

    def _futures_in(self, stack_index: StackIndex, queue: int) -> set[int]:
        if queue not in self._queued_futures:
            _, jobs = _queue_items(stack_index.instances.objects, queue, _MAX_JOBS)
            self._queued_futures[queue] = {stack_index.instances.get(job, "future") for job in jobs}
        return self._queued_futures[queue]


def _future_waits(stack_index: StackIndex) -> Iterator[tuple[int, int, bool]]:
    """Each waiter, a future that it waits for, and whether it named only that one."""
    left = 10 * _MAX_JOBS
    for function, variable in _FUTURE_WAITS.items():
        for stacks, depth in stack_index.waiting_at((_BASE, function), ("wait",)):
            for waiter, value in stack_index.values(stacks, depth, variable):
                if variable == "self":
                    yield waiter, value, True
                    continue
                futures = stack_index.instances.items(value, min(left, _MAX_JOBS))
                left -= len(futures)
                yield from ((waiter, future, False) for future in futures)


def _backlogs(stack_index: StackIndex) -> Iterator[tuple[int, FoundResource]]:
    """Each `ThreadPoolExecutor` that has more jobs than threads, by its work queue."""
    instances, objects = stack_index.instances, stack_index.instances.objects
    workers: dict[int, list[int]] = defaultdict(list)
    references: dict[int, int] = {}
    busy: set[int] = set()
    for stacks, depth in stack_index.at((_THREAD, "_worker")):
        references |= stack_index.values(stacks, depth, "executor_reference")
        for worker, queue in stack_index.values(stacks, depth, "work_queue"):
            workers[queue].append(worker)
        if any(step.name == "run" for step in stacks[0].steps[depth + 1 : depth + 2]):
            busy.update(stack.address for stack in stacks)
    for queue, own in workers.items():
        queued, jobs = _queue_items(objects, queue, _MAX_JOBS)
        # Shutting down puts None at the end.
        queued -= sum(not instances.get(job) for job in jobs[-_MAX_ENDINGS:])
        if not queued or not (holders := busy.intersection(own)):
            continue
        executor = 0
        with suppress(BadRead):
            # The weak reference is dead if the program has dropped the executor. Its jobs still run.
            executor = instances.get(objects.word(references.get(own[0], 0) + objects.layout.object_head))
        size = instances.integer(executor, "_max_workers")
        # A job is also in the queue while an idle thread wakes, or a new one starts.
        if queued > max((size or len(own)) - len(holders), 0):
            name = instances.class_name(executor) or "ThreadPoolExecutor"
            yield queue, FoundResource("executor", name, size, queued, holders=holders)


def _queue_items(objects: Objects, queue: int, limit: int) -> tuple[int, Sequence[int]]:
    """The length of a `SimpleQueue`, and its first items. Its struct is in Modules/_queuemodule.c."""
    layout = objects.layout
    with suppress(BadRead):
        if objects.type_of(queue).name != "_queue.SimpleQueue":
            return 0, ()
        if layout.minor < 13:
            # A list, and the index of its first item that has not been taken.
            items, first = objects.words(queue + layout.object_head + 16, 2)
            capacity = objects.word(items + layout.object_size)
            array, count = objects.word(items + layout.list_items), capacity - first
        else:
            # A ring buffer.
            first, array, capacity, count = objects.words(queue + layout.object_head + 16, 4)
        if 0 <= first < capacity < _MAX_QUEUED and 0 < count <= capacity:
            wanted = min(count, limit)
            before_end = min(wanted, capacity - first)
            head = objects.words(array + 8 * first, before_end)
            return count, head + objects.words(array, wanted - before_end)
    return 0, ()


def limiters(stack_index: StackIndex) -> dict[int, FoundResource]:
    """anyio's `CapacityLimiter`. One limits the threads in which Starlette runs synchronous views."""
    instances, found = stack_index.instances, dict[int, FoundResource]()
    for stacks, depth in stack_index.waiting_at((_ANYIO, "acquire_on_behalf_of"), ("wait",)):
        for_thread = any(step.name == "run_sync_in_worker_thread" for step in stacks[0].steps[:depth])
        for waiter, limiter in stack_index.values(stacks, depth, "self"):
            if limiter not in found:
                size = instances.integer(limiter, "_total_tokens")
                found[limiter] = FoundResource("semaphore", instances.class_name(limiter), size)
            found[limiter].waiters.add(waiter)
            if for_thread:
                found[limiter].type = "executor"
                found[limiter].queued += 1
    if not found:
        return {}
    tasks = {stack.address for stacks in stack_index.alike for stack in stacks if isinstance(stack, Task)}
    threads = {
        task: instances.integer(worker, "_ident")
        for stacks, depth in stack_index.at((_ANYIO, "run_sync_in_worker_thread"))
        for task, worker in stack_index.values(stacks, depth, "worker")
    }
    # An idle worker is in `Queue.get`.
    busy = {
        stack.address
        for stacks, depth in stack_index.at((_ANYIO, "run"))
        if not any(step.code.file.endswith("/queue.py") for step in stacks[0].steps[depth + 1 : depth + 2])
        for stack in stacks
    }
    for limiter, resource in found.items():
        borrowers = tasks.intersection(instances.items(instances.get(limiter, "_borrowers"), _MAX_JOBS))
        resource.holders = borrowers | busy.intersection(map(threads.get, borrowers))
    return found
