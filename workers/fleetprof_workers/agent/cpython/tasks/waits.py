"""Who waits for whom: the tasks or the lock that each task waits for, and the tasks that hold each lock."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from fleetprof_workers.agent.cpython.memory import BadRead, word_of_each
from fleetprof_workers.agent.cpython.objects import Objects
from fleetprof_workers.agent.cpython.stacks import POINTER_MASK
from fleetprof_workers.agent.cpython.tasks.frames import FrameReader
from fleetprof_workers.agent.cpython.tasks.futures import Futures
from fleetprof_workers.agent.cpython.tasks.model import Task

_LOCK_METHODS = (".acquire", ".put")
# A lock's method is at most so many frames from the end of its waiter's stack.
_LOCK_DEPTH = 5
_BOUND_METHODS = ("method", "builtin_function_or_method")
# gevent's own waits are compiled, and have no frame. The modules of their types start like this.
_GEVENT = "gevent."
_OPERANDS = 6


class Waits:
    """Its graph has the addresses of tasks and of locks. `alike` holds lists of tasks with equal steps."""

    def __init__(self, objects: Objects, frames: FrameReader, alike: Sequence[list[Task]]) -> None:
        self._objects, self._frames = objects, frames
        self._tasks = {task.address for tasks in alike for task in tasks}
        # By task.
        self.futures = Futures(objects, frames, alike).awaited()
        self.awaited = {
            task: children
            for task, futures in self.futures.items()
            if (children := [future for future in futures if future in self._tasks])
        }
        self.locks: dict[int, int] = {}
        # By lock.
        self.holders: dict[int, list[int]] = {}
        self.type_names: dict[int, str] = {}
        for tasks in alike:
            if tasks[0].type == "greenlet":
                with suppress(BadRead):
                    self._find_operands(tasks)

    def _find_operands(self, tasks: list[Task]) -> None:
        """The gevent object on which each greenlet's innermost frame is calling a method."""
        step, frame = tasks[0].steps[-1], tasks[0].frames[-1]
        end = self._frames.value_stack(step, frame).stop
        offsets = range(end, end + 8 * _OPERANDS, 8)
        names = self._frames.type_names_of(self._receivers([frame + offset for offset in offsets]))
        # The call's operands follow the iterators of `for` loops. Slots beyond them hold stale values.
        operands = [
            (offset, name)
            for offset, name in zip(offsets, names, strict=True)
            if name and not name.endswith(("iterator", "generator", "enumerate", "zip"))
        ]
        for offset, name in operands[:2]:
            if name.startswith(_GEVENT) or name in ("BoundedSemaphore", "Semaphore"):
                receivers = self._receivers([task.frames[-1] + offset for task in tasks])
                for task, receiver in zip(tasks, receivers, strict=True):
                    if receiver in self._tasks:
                        self.awaited[task.address] = [receiver]
                    elif receiver:
                        self.locks[task.address] = receiver
                return

    def _receivers(self, slots: Sequence[int]) -> list[int]:
        """The object in each slot or, for a bound method, the object that it is bound to."""
        memory, head = self._objects.memory, self._objects.layout.object_head
        values = [value & POINTER_MASK for value in word_of_each(memory, slots, 0)]
        names = self._frames.type_names_of(values)
        methods = [value if name in _BOUND_METHODS else 0 for value, name in zip(values, names, strict=True)]
        receivers = word_of_each(memory, methods, head + 8)
        return [receiver or value for receiver, value in zip(receivers, values, strict=True)]

    def find_locks(self, alike: Sequence[list[Task]]) -> None:
        """Sets `locks` and `holders`. While tasks run, these mix several moments."""
        for tasks in alike:
            steps = tasks[0].steps
            for depth in range(max(len(steps) - _LOCK_DEPTH, 0), len(steps)):
                if steps[depth].function.endswith(_LOCK_METHODS) and tasks[0].address not in self.awaited:
                    with suppress(BadRead):
                        frames = [task.frames[depth] for task in tasks]
                        locks = self._frames.local_of_each(steps[depth], frames, "self")
                        self.locks |= {t.address: lock for t, lock in zip(tasks, locks, strict=True) if lock}
                    break
        waited = list(set(self.locks.values()))
        self.type_names = dict(zip(waited, self._frames.type_names_of(waited), strict=True))
        self.holders = self.holders_among(alike)

    def holders_among(self, alike: Sequence[list[Task]]) -> dict[int, list[int]]:
        """By each lock that has waiters."""
        holders, lock_types = defaultdict(list), set(self.type_names.values())
        for tasks in alike if lock_types else ():
            with suppress(BadRead):
                for lock, task in self._held(tasks, lock_types):
                    holders[lock].append(task.address)
        return dict(holders)

    def _held(self, tasks: list[Task], lock_types: set[str]) -> Iterator[tuple[int, Task]]:
        """Inside `with lock:`, the lock's exit method is on the frame's value stack."""
        steps, frames = tasks[0].steps, tasks[0].frames
        for depth, step in enumerate(steps):
            offsets = self._frames.value_stack(step, frames[depth])
            names = self._frames.type_names_of(
                self._receivers([frames[depth] + offset for offset in offsets])
            )
            held = [offset for offset, name in zip(offsets, names, strict=True) if name in lock_types]
            if depth + 1 < len(steps) and steps[depth + 1].function.endswith(".__aenter__"):
                # The exit method of the block that it is entering is there too, just below the awaitable.
                held = [offset for offset in held if offset < self._entered(offsets)]
            for offset in held:
                locks = self._receivers([task.frames[depth] + offset for task in tasks])
                for task, lock in zip(tasks, locks, strict=True):
                    if lock in self.type_names:
                        yield lock, task

    def blocked(self, alike: Sequence[list[Task]]) -> set[int]:
        """The tasks that only another task can wake. Nearly every server has one that waits for an item."""
        getters = [
            task.address
            for tasks in alike
            if any(step.function.endswith("Queue.get") for step in tasks[0].steps[-_LOCK_DEPTH:])
            for task in tasks
        ]
        return {*self.locks, *self.awaited, *(getters if len(getters) > 1 else ())}

    def _entered(self, offsets: range) -> int:
        return offsets.stop - (16 if self._objects.layout.minor < 15 else 24)

    def deadlocked(self, among: set[int]) -> set[int]:
        """The tasks in a cycle of waits that no task outside it can end. Any not `among` these can go on."""
        # Only a task that holds a lock, or is awaited, can be in one.
        needed = set[int]().union(*self.holders.values(), *self.awaited.values()) & among
        edges = {task: [self.locks[task]] for task in needed & self.locks.keys()} | self.holders
        edges |= {task: self.awaited[task] for task in needed & self.awaited.keys()}
        waiters: dict[int, list[int]] = defaultdict(list)
        for node, targets in edges.items():
            for target in targets:
                waiters[target].append(node)
        stuck, free = set(edges), [node for node in waiters if node not in edges]
        while free:
            freed = stuck.intersection(waiters[free.pop()])
            stuck -= freed
            free += freed
        # Leave out those that only queue behind a cycle.
        counts = {node: sum(waiter in stuck for waiter in waiters[node]) for node in stuck}
        behind = [node for node, count in counts.items() if not count]
        while behind:
            stuck.remove(node := behind.pop())
            for target in edges[node]:
                counts[target] -= 1
                behind += [target] * (not counts[target])
        return stuck & self._tasks
