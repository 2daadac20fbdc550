"""Who waits for whom: the tasks or the lock that each task waits for, and the tasks that hold each lock."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.tasks.frames import FrameReader
from fleetprof_workers.probe.cpython.tasks.futures import Futures
from fleetprof_workers.probe.cpython.tasks.model import Task
from fleetprof_workers.probe.cpython.tasks.with_blocks import holders_among

_LOCK_METHODS = (".acquire", ".put")
# A lock's method is at most so many frames from the end of its waiter's stack.
_LOCK_DEPTH = 5
# gevent's own waits are compiled, and have no frame. The modules of their types start like this.
_GEVENT = "gevent."
_OPERANDS = 6


class Waits:
    """Its graph has the addresses of tasks and of locks. `alike` holds lists of tasks with equal steps."""

    def __init__(self, frames: FrameReader, alike: Sequence[list[Task]]) -> None:
        self._frames = frames
        self._tasks = {task.address for tasks in alike for task in tasks}
        # By task.
        self.futures = Futures(frames, alike).awaited()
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
        names = self._frames.type_names_of(self._frames.receivers([frame + offset for offset in offsets]))
        # The call's operands follow the iterators of `for` loops. Slots beyond them hold stale values.
        operands = [
            (offset, name)
            for offset, name in zip(offsets, names, strict=True)
            if name and not name.endswith(("iterator", "generator", "enumerate", "zip"))
        ]
        for offset, name in operands[:2]:
            if name.startswith(_GEVENT) or name in ("BoundedSemaphore", "Semaphore"):
                receivers = self._frames.receivers([task.frames[-1] + offset for task in tasks])
                for task, receiver in zip(tasks, receivers, strict=True):
                    if receiver in self._tasks:
                        self.awaited[task.address] = [receiver]
                    elif receiver:
                        self.locks[task.address] = receiver
                return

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
        return holders_among(self._frames, alike, self.type_names)

    def blocked(self, alike: Sequence[list[Task]]) -> set[int]:
        """The tasks that only another task can wake. Nearly every server has one that waits for an item."""
        getters = [
            task.address
            for tasks in alike
            if any(step.function.endswith("Queue.get") for step in tasks[0].steps[-_LOCK_DEPTH:])
            for task in tasks
        ]
        return {*self.locks, *self.awaited, *(getters if len(getters) > 1 else ())}

    def deadlocked(self, among: set[int]) -> set[int]:
        """The tasks in a cycle of waits that no task outside can end. Only those `among` count as stuck."""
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
                if not counts[target]:
                    behind.append(target)
        return stuck & self._tasks
