"""Finds every resource that has waiters, and keeps only what a second reading confirms."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from fleetprof_workers.probe.cpython.instances import Instances
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.resources.executors import Executors, limiters
from fleetprof_workers.probe.cpython.resources.model import FoundResource, StackIndex
from fleetprof_workers.probe.cpython.resources.pools import pools
from fleetprof_workers.probe.cpython.tasks.model import Stack, Task, Threads, by_steps
from fleetprof_workers.probe.cpython.tasks.reader import TaskReader
from fleetprof_workers.probe.cpython.tasks.with_blocks import holders_among

_MAX_RESOURCES = 1000


class ConfirmedResource(NamedTuple):
    address: int
    # Its waiters and holders are the threads.
    resource: FoundResource
    waiting_tasks: list[Task]
    holding_tasks: list[Task]


def find_resources(
    reader: TaskReader, threads: Threads, alike: list[list[Task]], awaited: Mapping[int, Sequence[int]]
) -> list[ConfirmedResource]:
    """`awaited` has the futures that each task waits for.

    Stacks are read one after another, and their variables later still. So one reading can show two holders of
    one connection, or a stack that waits for what it holds. A thread counts if a second reading agrees, and a
    task if it has not moved since it was read.
    """
    instances, executors = Instances(reader.frames.objects), Executors(awaited)

    def find(tasks: list[list[Task]], stacks: list[Stack]) -> dict[int, FoundResource]:
        stack_index = StackIndex(reader.frames, instances, [*tasks, *by_steps(stacks)])
        found: dict[int, FoundResource] = {}
        for find_some in (pools, limiters, _semaphores, _imports, executors.find):
            with suppress(BadRead):
                found |= find_some(stack_index)
        return dict(islice(found.items(), _MAX_RESOURCES))

    if not (first := find(alike, threads.stacks())):
        return []
    tasks = {task.address: task for each in alike for task in each}
    waiters = set[int]().union(*(each.waiters for each in first.values()))
    holders = set[int]().union(*(each.holders for each in first.values()))
    stacks = threads.read_again(waiters | holders)
    waiting = _by_address(reader.unmoved(_among(tasks, waiters)))
    # Waiters can be very many, and one is enough to find each resource again.
    witnesses = _by_address(task for each in first.values() for task in _among(waiting, each.waiters)[-1:])
    again = _by_address(chain(*reader.likely_holders(_among(tasks, holders), _among(tasks, waiters))))
    second = find(by_steps((witnesses | again).values()), stacks)
    holding = _by_address(reader.unmoved(again.values()))
    waiting = {address: task for address, task in waiting.items() if address not in again} | holding
    confirmed = []
    for address, resource in first.items():
        if not (later := second.get(address)):
            continue
        waiting_tasks = _among(waiting, resource.waiters.difference(again) | later.waiters)
        holding_tasks = _among(holding, later.holders)
        resource.waiters = (resource.waiters & later.waiters).difference(tasks)
        resource.holders = (resource.holders & later.holders).difference(tasks)
        # A job of anyio's has both a task and a thread.
        count = len(resource.holders) + (0 if resource.type == "executor" else len(holding_tasks))
        if resource.size is not None and count > resource.size:
            resource.holders, holding_tasks = set(), []
        if resource.waiters or waiting_tasks or resource.queued:
            confirmed.append(ConfirmedResource(address, resource, waiting_tasks, holding_tasks))
    return confirmed


def _by_address(tasks: Iterable[Task]) -> dict[int, Task]:
    return {task.address: task for task in tasks}


def _among(tasks: dict[int, Task], addresses: set[int]) -> list[Task]:
    return [tasks[address] for address in addresses if address in tasks]


def _semaphores(stack_index: StackIndex) -> dict[int, FoundResource]:
    found: dict[int, FoundResource] = {}
    for stacks, depth in stack_index.waiting_at(("/threading.py", "acquire"), ("wait",)):
        for waiter, semaphore in stack_index.values(stacks, depth, "self"):
            if semaphore not in found and "Semaphore" in stack_index.instances.class_names(semaphore):
                # Only a bounded one remembers how many permits it has.
                size = stack_index.instances.integer(semaphore, "_initial_value")
                found[semaphore] = FoundResource(
                    "semaphore", stack_index.instances.class_name(semaphore), size
                )
            if semaphore in found:
                found[semaphore].waiters.add(waiter)
    for semaphore, holders in holders_among(stack_index.frames, stack_index.alike, found).items():
        found[semaphore].holders = set(holders)
    return found


def _imports(stack_index: StackIndex) -> dict[int, FoundResource]:
    found: dict[int, FoundResource] = {}
    threads = {stack.address for stacks in stack_index.alike for stack in stacks}
    for stacks, depth in stack_index.at(("<frozen importlib._bootstrap>", "acquire")):
        for waiter, lock in stack_index.values(stacks, depth, "self"):
            owner = stack_index.instances.integer(lock, "owner")
            if owner and owner != waiter and depth + 1 == len(stacks[0].steps):
                name = stack_index.instances.text(lock, "name")
                resource = FoundResource("import", name, holders=threads.intersection([owner]))
                found.setdefault(lock, resource).waiters.add(waiter)
    return found
