"""Who waits for whom: the tasks or the lock that each task waits for, and the tasks that hold each lock."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from fleetprof_workers.agent.cpython.memory import BadRead, word_of_each
from fleetprof_workers.agent.cpython.objects import Objects
from fleetprof_workers.agent.cpython.stacks import POINTER_MASK
from fleetprof_workers.agent.cpython.tasks.frames import FrameReader
from fleetprof_workers.agent.cpython.tasks.model import MAX_TASKS, Task

# Functions that wait for other tasks: the local variable that leads to those, and then an attribute of it.
_TASK_WAITS = {
    "TaskGroup.__aexit__": ("self", "_tasks"),
    "TaskGroup._aexit": ("self", "_tasks"),
    "_wait": ("fs", None),
    "wait_for": ("fut", None),
}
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
        self.awaited: dict[int, list[int]] = {}
        self.locks: dict[int, int] = {}
        # By lock.
        self.holders: dict[int, list[int]] = defaultdict(list)
        self.type_names: dict[int, str] = {}
        for tasks in alike:
            with suppress(BadRead):
                (self._find_awaited if tasks[0].type == "asyncio" else self._find_operands)(tasks)

    def _type_names(self, addresses: Sequence[int]) -> list[str]:
        types = word_of_each(self._objects.memory, addresses, self._objects.layout.object_type)
        return list(map(self._frames.type_name, types))

    def _note(self, task: Task, addresses: Iterable[int]) -> None:
        if awaited := [address for address in addresses if address in self._tasks]:
            self.awaited[task.address] = awaited

    def _find_awaited(self, tasks: list[Task]) -> None:
        objects, step = self._objects, tasks[0].steps[-1]
        if step.function == "Future.__await__" and len(tasks[0].steps) > 1:
            step = tasks[0].steps[-2]
        if "asyncio" in step.code.file and (wait := _TASK_WAITS.get(step.function)):
            (local, attribute), depth = wait, tasks[0].steps.index(step)
            values = self._frames.local_of_each(step, [task.frames[depth] for task in tasks], local)
            for task, value in zip(tasks, values, strict=True):
                with suppress(BadRead):
                    held = (objects.attribute(value, attribute) or 0) if attribute else value
                    self._note(task, [held] if held in self._tasks else objects.items(held, MAX_TASKS))
            return
        for task, name in zip(tasks, self._type_names([task.future for task in tasks]), strict=True):
            if task.future in self._tasks:
                self.awaited[task.address] = [task.future]
            elif name == "_GatheringFuture":
                with suppress(BadRead):
                    self._note(
                        task, objects.items(objects.attribute(task.future, "_children") or 0, MAX_TASKS)
                    )

    def _find_operands(self, tasks: list[Task]) -> None:
        """The gevent object on which each greenlet's innermost frame is calling a method."""
        step, frame = tasks[0].steps[-1], tasks[0].frames[-1]
        end = self._frames.value_stack(step, frame).stop
        offsets = range(end, end + 8 * _OPERANDS, 8)
        names = self._type_names(self._receivers([frame + offset for offset in offsets]))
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
        names = self._type_names(values)
        methods = [value if name in _BOUND_METHODS else 0 for value, name in zip(values, names, strict=True)]
        receivers = word_of_each(memory, methods, head + 8)
        return [receiver or value for receiver, value in zip(receivers, values, strict=True)]

    def find_locks(self, alike: Sequence[list[Task]]) -> None:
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
        self.type_names = dict(zip(waited, self._type_names(waited), strict=True))
        for tasks in alike if waited else ():
            with suppress(BadRead):
                self._find_held(tasks, set(self.type_names.values()))

    def _find_held(self, tasks: list[Task], lock_types: set[str]) -> None:
        """Inside `with lock:`, the lock's exit method is on the frame's value stack."""
        steps, frames = tasks[0].steps, tasks[0].frames
        for depth, step in enumerate(steps):
            offsets = self._frames.value_stack(step, frames[depth])
            names = self._type_names(self._receivers([frames[depth] + offset for offset in offsets]))
            held = [offset for offset, name in zip(offsets, names, strict=True) if name in lock_types]
            if depth + 1 < len(steps) and steps[depth + 1].function.endswith(".__aenter__"):
                # The exit method of the block that it is entering is there too, just below the awaitable.
                held = [offset for offset in held if offset < self._entered(offsets)]
            for offset in held:
                locks = self._receivers([task.frames[depth] + offset for task in tasks])
                for task, lock in zip(tasks, locks, strict=True):
                    if lock in self.type_names:
                        self.holders[lock].append(task.address)

    def _entered(self, offsets: range) -> int:
        return offsets.stop - (16 if self._objects.layout.minor < 15 else 24)

    def deadlocked(self) -> set[int]:
        """The tasks in a cycle of waits that no task outside it can end."""
        # Only a task that holds a lock, or is awaited, can be in one.
        needed = set[int]().union(*self.holders.values(), *self.awaited.values())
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
