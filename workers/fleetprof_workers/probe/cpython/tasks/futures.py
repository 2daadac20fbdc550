"""The futures and tasks that each asyncio task waits for, past those that only pass results on."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from fleetprof_workers.probe.cpython.memory import BadRead, word_of_each
from fleetprof_workers.probe.cpython.tasks.frames import FrameReader
from fleetprof_workers.probe.cpython.tasks.model import MAX_TASKS, Task

# Functions that wait for futures: the local variable that leads to those, and then an attribute of it.
# anyio's task group has the same names as asyncio's.
_WAITS = {
    "TaskGroup.__aexit__": ("self", "_tasks"),
    "TaskGroup._aexit": ("self", "_tasks"),
    "_wait": ("fs", None),
    "wait_for": ("fut", None),
    "_cancel_and_wait": ("fut", None),
    "_AsCompletedIterator._wait_for_one": ("self", "_todo"),
}
# Before 3.13. Its frame has only the queue into which the children are put when they end.
_AS_COMPLETED = "as_completed.<locals>._wait_for_one"
# These wait for a future of their own.
_PRIMITIVES = ("/asyncio/locks.py", "/asyncio/queues.py", "/asyncio/streams.py", "/asyncio/tasks.py")
# The first callback of a future that stands for another, and that callback's variable for the other.
# They are of `shield`, and of `wrap_future`, which `run_in_executor` calls.
_RELAYS = {"_outer_done_callback": "inner", "_call_check_cancel": "source"}
# In `FutureObj` of Modules/_asynciomodule.c, after its PyObject.
FIRST_CALLBACK, OTHER_CALLBACKS = 8, 24
_MAX_CALLBACKS = 8
_MAX_NESTING = 8


class Futures:
    """`alike` holds lists of tasks with equal steps."""

    def __init__(self, frames: FrameReader, alike: Sequence[list[Task]]) -> None:
        self._objects, self._frames = frames.objects, frames
        self._alike = [tasks for tasks in alike if tasks[0].type == "asyncio"]
        self._tasks = {task.address for tasks in self._alike for task in tasks}
        # Many tasks can wait for one large set.
        self._links_left = 4 * MAX_TASKS

    def awaited(self) -> dict[int, list[int]]:
        """By task. A job in an executor is there as its `concurrent.futures.Future`."""
        pending: list[tuple[int, int]] = []
        for tasks in self._alike:
            with suppress(BadRead):
                pending += self._links_of(tasks)
        found: dict[int, list[int]] = defaultdict(list)
        for _ in range(_MAX_NESTING):
            behind = self._behind(list({future for _, future in pending} - self._tasks))
            links, pending = pending, []
            for task, future in links:
                if future in behind:
                    pending += self._links(task, behind[future])
                else:
                    found[task].append(future)
        return found

    def _links(self, task: int, futures: Sequence[int]) -> list[tuple[int, int]]:
        links = [(task, future) for future in futures[: self._links_left] if future]
        self._links_left -= len(links)
        return links

    def _links_of(self, tasks: list[Task]) -> list[tuple[int, int]]:
        steps = tasks[0].steps
        depth = len(steps) - 1
        for passed in ("Future.__await__", "Queue.get"):
            if depth and steps[depth].function == passed:
                depth -= 1
        step, frames = steps[depth], [task.frames[depth] for task in tasks]
        links: list[tuple[int, int]] = []
        if step.function == _AS_COMPLETED:
            for task, queue in zip(tasks, self._frames.local_of_each(step, frames, "done"), strict=True):
                links += self._links(task.address, self._children_by_queue.get(queue, ()))
        elif "asyncio" in step.code.file and step.function in _WAITS:
            local, attribute = _WAITS[step.function]
            for task, value in zip(tasks, self._frames.local_of_each(step, frames, local), strict=True):
                with suppress(BadRead):
                    futures = [value] if local == "fut" else self._items(value, attribute)
                    links += self._links(task.address, futures)
        elif not steps[-1].code.file.endswith(_PRIMITIVES):
            links = [(task.address, task.future) for task in tasks if task.future]
        return links

    def _items(self, address: int, attribute: str | None) -> list[int]:
        container = self._objects.attribute(address, attribute) if attribute else address
        return self._objects.items(container or 0, min(self._links_left, MAX_TASKS))

    def _callbacks(self, futures: Sequence[int], field: int) -> Sequence[int]:
        return word_of_each(self._objects.memory, futures, self._objects.layout.object_head + field)

    def _behind(self, futures: list[int]) -> dict[int, list[int]]:
        """By each of them that stands for other futures, those others."""
        found, plain = {}, []
        for future, name in zip(futures, self._frames.type_names_of(futures), strict=True):
            if name == "_GatheringFuture":
                with suppress(BadRead):
                    found[future] = self._items(future, "_children")
            elif name == "_asyncio.Future":
                plain.append(future)
        callbacks = self._callbacks(plain, FIRST_CALLBACK)
        for function, variable in _RELAYS.items():
            others = self._frames.captured_by_each(callbacks, function, variable)
            found |= {future: [other] for future, other in zip(plain, others, strict=True) if other}
        return found

    @cached_property
    def _children_by_queue(self) -> dict[int, list[int]]:
        """`as_completed` gives each child a callback that knows the queue."""
        tasks = list(self._tasks)
        callbacks = list(self._callbacks(tasks, FIRST_CALLBACK))
        for task, others in zip(tasks.copy(), self._callbacks(tasks, OTHER_CALLBACKS), strict=True):
            if not others:
                continue
            with suppress(BadRead):
                # Each is a tuple of a callback and its context.
                for pair in self._objects.items(others, _MAX_CALLBACKS):
                    callbacks.append(self._objects.word(pair + self._objects.layout.tuple_items))
                    tasks.append(task)
        queues = self._frames.captured_by_each(callbacks, "_on_completion", "done")
        children = defaultdict(list)
        for task, queue in zip(tasks, queues, strict=True):
            if queue:
                children[queue].append(task)
        return children
