"""The tasks of a process, grouped by stack, with what they wait for."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict

from fleetprof.common.compat import NotRequired
from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.cpython.resources.finder import ConfirmedResource, find_resources
from fleetprof_workers.probe.cpython.resources.model import ResourceType
from fleetprof_workers.probe.cpython.tasks.model import Task, TaskType, Threads
from fleetprof_workers.probe.cpython.tasks.reader import TaskReader
from fleetprof_workers.probe.cpython.tasks.waits import Waits

_NAMES = 5
# A lock can change hands during one reading of its holders, so a small reading is tried again. After a large
# one, the locks with most waiters are tried one by one, which is quicker.
_HOLDER_RETRIES, _SMALL_READING, _LOCKS_READ_ALONE = 3, 128, 4


class GroupWait(TypedDict):
    """The profile model's `TaskWait`."""

    labels: dict[str, Any]
    count: int
    waited_seconds: float


class RequestFields(TypedDict):
    """The profile model's `OpenRequest`."""

    name: str
    view: str
    identity: int
    is_delegated: bool
    age_seconds: float | None
    trace_id: str
    real_path: str


class GroupFacts(TypedDict):
    waits: list[GroupWait]
    requests: list[RequestFields]


class SnapshotGroup(TypedDict):
    """The tasks that have one stack."""

    type: TaskType
    # Outermost first.
    frames: list[Frame]
    count: int
    names: list[str]
    # Of the first task.
    locals: list[dict[str, str]] | None
    # The index of a group, and how many of its tasks these wait for.
    awaits: list[tuple[int, int]]
    # For the lock that most of them wait for: its type, its waiters in all groups, and its holders by group.
    lock: str
    lock_waiters: int
    holders: list[tuple[int, int]]
    deadlocked: int
    # How many stayed in one wait while they were watched. None if they weren't watched.
    stayed: int | None
    fingerprint: int
    facts: NotRequired[GroupFacts]


class AwaitedResource(TypedDict):
    """The profile model's `Resource`, with its address."""

    address: int
    type: ResourceType
    name: str
    size: int | None
    queued: int
    waiting_threads: list[int]
    holding_threads: list[int]
    waiting_tasks: list[tuple[int, int]]
    holding_tasks: list[tuple[int, int]]


class Snapshot(TypedDict):
    groups: list[SnapshotGroup]
    resources: list[AwaitedResource]
    # Tasks that were left out, because they ran each time that they were read.
    changed: int
    # Which tasks are missing and why, each as a phrase that can follow "because".
    not_shown: list[tuple[TaskType, str]]


class _Groups:
    """Tasks by their frames, the largest group first. Several instructions can be on one line."""

    def __init__(self, alike: list[list[Task]]) -> None:
        by_frames: dict[tuple[TaskType, tuple[Frame, ...]], list[Task]] = defaultdict(list)
        for tasks in alike:
            by_frames[_key(tasks[0])] += tasks
        self.ordered = sorted(by_frames.values(), key=len, reverse=True)
        self._numbers = {_key(tasks[0]): number for number, tasks in enumerate(self.ordered)}
        self._own = {task: number for number, tasks in enumerate(self.ordered) for task in tasks}

    def count(self, tasks: Iterable[Task]) -> list[tuple[int, int]]:
        """By the index of a group. A task that was read again counts for the group with its new frames."""
        counts = Counter(self._own[t] if t in self._own else self._numbers.get(_key(t)) for t in tasks)
        pairs = [(n, min(count, len(self.ordered[n]))) for n, count in counts.items() if n is not None]
        return sorted(pairs, key=lambda pair: (-pair[1], pair[0]))


def _key(task: Task) -> tuple[TaskType, tuple[Frame, ...]]:
    return task.type, tuple(step.frame for step in task.steps)


def take_snapshot(
    reader: TaskReader,
    threads: Threads,
    *,
    with_locals: bool,
    pauses: Iterable[None],
    read_facts: Callable[[Sequence[list[Task]]], list[GroupFacts]] | None = None,
) -> Snapshot:
    """If tasks wait for locks, pools or each other, they are watched, with one look after each pause.

    `pauses` sleeps before it yields each item.
    """
    alike, waits = _read_waits(reader)
    every, groups = {task.address: task for tasks in alike for task in tasks}, _Groups(alike)
    holders = _confirmed_holders(reader, waits, every)
    resources = find_resources(reader, threads, alike, waits.futures)
    snapshot = Snapshot(
        groups=[],
        resources=[_awaited(each, threads, groups) for each in resources],
        changed=reader.changed,
        not_shown=reader.not_shown,
    )
    waiters, deadlocked = Counter(waits.locks.values()), waits.deadlocked(set(every))
    for tasks in groups.ordered:
        addresses = [task.address for task in tasks]
        awaited = {every[child] for address in addresses for child in waits.awaited.get(address, ())}
        # A task in a deadlock says more than one that queues behind it.
        in_cycle = [address for address in addresses if address in deadlocked]
        locks = Counter(filter(None, map(waits.locks.get, in_cycle or addresses)))
        lock = max(locks, key=locks.__getitem__, default=0)
        snapshot["groups"].append(
            SnapshotGroup(
                type=tasks[0].type,
                frames=[step.frame for step in tasks[0].steps],
                count=len(tasks),
                names=list(filter(None, map(reader.name_of, tasks[:_NAMES]))),
                locals=reader.locals_of(tasks[0]) if with_locals else None,
                awaits=groups.count(awaited),
                lock=waits.type_names.get(lock, "").rpartition(".")[2],
                lock_waiters=waiters[lock],
                holders=groups.count(holders.get(lock, ())),
                deadlocked=0,
                fingerprint=hash(frozenset((task.address, task.wait_id) for task in tasks)),
                stayed=None,
            )
        )
    if read_facts:
        for group, found in zip(snapshot["groups"], read_facts(groups.ordered), strict=True):
            group["facts"] = found
    if blocked := waits.blocked(alike) | {task.address for each in resources for task in each.waiting_tasks}:
        stayed = _watch(reader, list(every.values()), blocked, pauses)
        if deadlocked := deadlocked and waits.deadlocked(stayed):
            deadlocked &= _read_waits(reader)[1].deadlocked(stayed)
        for group, tasks in zip(snapshot["groups"], groups.ordered, strict=True):
            addresses = [task.address for task in tasks]
            group["deadlocked"] = len(deadlocked.intersection(addresses))
            group["stayed"] = len(stayed.intersection(addresses))
    return snapshot


def awaited_by_threads(reader: TaskReader, threads: Threads) -> list[AwaitedResource]:
    """Without a look at the tasks."""
    return [_awaited(each, threads, _Groups([])) for each in find_resources(reader, threads, [], {})]


def _awaited(found: ConfirmedResource, threads: Threads, groups: _Groups) -> AwaitedResource:
    resource = found.resource
    return AwaitedResource(
        address=found.address,
        type=resource.type,
        name=resource.name,
        size=resource.size,
        queued=resource.queued,
        waiting_threads=threads.ids_of(resource.waiters),
        holding_threads=threads.ids_of(resource.holders),
        waiting_tasks=groups.count(found.waiting_tasks),
        holding_tasks=groups.count(found.holding_tasks),
    )


def _read_waits(reader: TaskReader) -> tuple[list[list[Task]], Waits]:
    alike = reader.read()
    waits = Waits(reader.frames, alike)
    waits.find_locks(alike)
    return alike, waits


def _confirmed_holders(reader: TaskReader, waits: Waits, every: dict[int, Task]) -> dict[int, list[Task]]:
    """By lock, tasks that all held it at one moment."""
    confirmed: dict[int, list[Task]] = {}
    waiters = defaultdict[int, list[Task]](list)
    for task, lock in waits.locks.items():
        waiters[lock].append(every[task])

    def confirm(locks: Iterable[int]) -> int:
        """Returns how many tasks it read."""
        left = [lock for lock in locks if lock not in confirmed]
        holders = [every[task] for lock in left for task in waits.holders.get(lock, ())]
        alike = reader.likely_holders(holders, [task for lock in left for task in waiters[lock]])
        again = waits.holders_among(alike)
        unmoved = {task.address: task for task in reader.unmoved(task for each in alike for task in each)}
        for lock, addresses in again.items():
            if tasks := [unmoved[address] for address in unmoved.keys() & addresses]:
                confirmed.setdefault(lock, tasks)
        return sum(map(len, alike))

    groups: list[Iterable[int]] = [waiters]
    if confirm(waiters) > _SMALL_READING:
        groups = [[lock] for lock in heapq.nlargest(_LOCKS_READ_ALONE, waiters, lambda at: len(waiters[at]))]
    for locks in groups:
        for _ in range(_HOLDER_RETRIES):
            if not confirm(locks):
                break
    return confirmed


def _watch(reader: TaskReader, tasks: list[Task], blocked: set[int], pauses: Iterable[None]) -> set[int]:
    """The addresses of the tasks that stayed. It ends early once all the `blocked` ones have moved.

    Addresses are soon used again, so one look could take a later wait for the same one.
    """
    stayed: set[int] = set()
    for _ in pauses:
        tasks = reader.unmoved(tasks)
        stayed = {task.address for task in tasks}
        if stayed.isdisjoint(blocked):
            break
    return stayed
