"""Finds the asyncio tasks of an interpreter."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from fleetprof_workers.probe.cpython.memory import BadRead, aligned_offsets, read, read_each, word_of_each
from fleetprof_workers.probe.cpython.runtime import Runtime
from fleetprof_workers.probe.cpython.tasks.frames import FrameReader
from fleetprof_workers.probe.cpython.tasks.model import MAX_TASKS, MappedLibraries, NotShown, Task


class _TaskStruct(NamedTuple):
    """`TaskObj` of Modules/_asynciomodule.c, which is in no header."""

    # Without PyObject. Some bugfix releases added a field to the part that it shares with a future.
    sizes: tuple[int, ...]
    # The bytes from the future that it waits for to its end. Its coroutine and its name follow that future.
    tail: int


_TASK_STRUCTS = {
    8: _TaskStruct((128,), 40),
    9: _TaskStruct((168, 176), 40),
    10: _TaskStruct((168, 176), 40),
    11: _TaskStruct((160,), 48),
    12: _TaskStruct((160,), 48),
    13: _TaskStruct((128,), 32),
}
# From 3.14, `_asyncio` publishes the layout, in a struct that starts with the size of a task.
_PUBLISHED = struct.Struct("<13Q")
_MAX_DATA_BYTES = 2**25
_MAX_BASES = 32


class _Lists(NamedTuple):
    """Offsets of a linked list's node in a task, and of its head in an interpreter and in a thread."""

    node: int
    interpreter: int
    thread: int
    # Of the running task, in a thread.
    running: int


class AsyncioTasks:
    def __init__(self, runtime: Runtime, space: MappedLibraries, interpreter: int, module: int) -> None:
        """`module` is `asyncio.tasks`."""
        self._runtime, self._interpreter = runtime, interpreter
        objects = self._objects = runtime.objects
        self._registry = objects.attribute(module, "_scheduled_tasks") or objects.attribute(
            module, "_all_tasks"
        )
        self._module = module
        self._c_type = objects.attribute(module, "_CTask")
        self._is_c_type: dict[int, bool] = {}
        self._in_python: set[int] = set()
        self._future_offset, self._lists = 0, None
        # Where a default name has the task's number. From 3.12 it is an int, until it is asked for.
        layout = objects.layout
        self._number_in_name = (
            layout.int_digits if layout.minor >= 12 else layout.str_ascii_data + len("Task-")
        )
        if not self._c_type:
            return
        size, head = objects.type_at(self._c_type).basic_size, layout.object_head
        if known := _TASK_STRUCTS.get(layout.minor):
            if size - head not in known.sizes:
                raise NotShown("its `asyncio.Task` has an unknown layout")
            self._future_offset = size - known.tail
        else:
            accelerator = runtime.module(interpreter, "_asyncio") or 0
            self._future_offset, self._lists = self._published_layout(space, accelerator, size)

    def _published_layout(self, space: MappedLibraries, module: int, task_size: int) -> tuple[int, _Lists]:
        """The struct has no symbol. It is in the same mapping as the module's table of functions."""
        objects = self._objects
        function = objects.attribute(module, "get_running_loop") or 0
        space.refresh()
        mapping = space.file_mapping_at(objects.word(function + objects.layout.object_head))
        data = b"".join(
            read(objects.memory, start, min(2**20, mapping.stop - start))
            for start in mapping[: _MAX_DATA_BYTES : 2**20]
        )
        for start in aligned_offsets(task_size.to_bytes(8, "little"), data[: -_PUBLISHED.size], 8):
            _, name, _, _, _, body, node, whole, in_whole, own, _, running, in_own = _PUBLISHED.unpack_from(
                data, start
            )
            if 16 < body == name - 8 < node < task_size and in_whole < whole and in_own < own < 2**16:
                return body - 8, _Lists(node, in_whole, in_own, running)
        raise NotShown("its `_asyncio` module publishes no debug offsets")

    def addresses(self) -> list[int]:
        """At most one more than MAX_TASKS. Some have ended."""
        objects, found = self._objects, list[int]()
        self._in_python.clear()
        if lists := self._lists:
            states = [s for s in self._runtime.thread_states() if s.interpreter == self._interpreter]
            for head in (*(s.address + lists.thread for s in states), self._interpreter + lists.interpreter):
                found += [node - lists.node for node in self._nodes(head, MAX_TASKS + 1 - len(found))]
        # It is a WeakSet. From 3.14 it has only the tasks that are written in Python.
        if references := self._registry and objects.attribute(self._registry, "data"):
            alive = word_of_each(
                objects.memory, objects.items(references, MAX_TASKS + 1), objects.layout.object_head
            )
            found += sorted(filter(None, alive))
        return list(dict.fromkeys(found))[: MAX_TASKS + 1]

    @cached_property
    def _running(self) -> int | None:
        return self._objects.attribute(self._module, "_current_tasks")

    def running(self, thread_state: int) -> list[int]:
        """The task that this thread runs. Before 3.14, those that any thread runs."""
        if self._lists:
            return list(filter(None, [self._objects.word(thread_state + self._lists.running)]))
        return [task for _, task in self._objects.dict_items(self._running)] if self._running else []

    def body_and_name(self, task: int) -> tuple[int, int]:
        """Its coroutine and its name, for a task of the C class."""
        body, name = self._objects.words(task + self._future_offset + 8, 2)
        return body, name

    def name_of(self, address: int) -> int:
        """0 for a task that has been freed."""
        return next((task.name for task in self._tasks([address])), 0)

    def _nodes(self, head: int, limit: int) -> list[int]:
        """Tasks leave the list while it is walked. After a node that has left, it goes back by one."""
        path, gather = [head], self._objects.memory.gather
        for _ in range(4 * MAX_TASKS):
            links = gather((path[-1], 16))
            following, previous = struct.unpack("<2Q", links) if links else (0, 0)
            if len(path) == 1 and not following:
                break
            if not following or (len(path) > 1 and previous != path[-2]):
                path.pop()
            elif following == head or len(path) > limit:
                break
            else:
                path.append(following)
        return path[1:]

    def read(self, frames: FrameReader, addresses: list[int]) -> list[Task]:
        tasks = list(self._tasks(addresses))
        wait_ids = self._wait_ids_of([task.future for task in tasks], [task.name for task in tasks])
        for task, wait_id in zip(tasks, wait_ids, strict=True):
            task.wait_id = wait_id
        frames.read_coroutines(tasks)
        # If a task has ended meanwhile, another's coroutine may have taken the place of its own.
        bodies = {task.address: task.body for task in self._tasks(addresses)}
        for task in tasks:
            task.has_changed |= bodies.get(task.address) != task.body
        return tasks

    def _tasks(self, addresses: list[int]) -> Iterator[Task]:
        objects = self._objects
        types = word_of_each(objects.memory, addresses, objects.layout.object_type)
        in_c = [address for address, kind in zip(addresses, types, strict=True) if self._derives_from_c(kind)]
        fields = read_each(objects.memory, [address + self._future_offset for address in in_c], 24)
        for address, (future, body, name) in zip(in_c, struct.iter_unpack("<3Q", fields), strict=True):
            if body:
                yield Task(address, "asyncio", body, future, name, self._interpreter)
        for address in sorted(set(addresses).difference(in_c)):
            with suppress(BadRead):
                body, future, name = (
                    objects.attribute(address, n) for n in ("_coro", "_fut_waiter", "_name")
                )
                if body:
                    yield Task(address, "asyncio", body, future or 0, name or 0, self._interpreter)
                    self._in_python.add(address)

    def wait_ids(self, tasks: list[Task]) -> list[int]:
        """As they are now."""
        addresses, memory = [task.address for task in tasks], self._objects.memory
        futures, names = (list(word_of_each(memory, addresses, self._future_offset + at)) for at in (0, 16))
        if in_python := {t.address: t for t in self._tasks([*self._in_python.intersection(addresses)])}:
            for index, address in enumerate(addresses):
                if task := in_python.get(address):
                    futures[index], names[index] = task.future, task.name
        return self._wait_ids_of(futures, names)

    def _wait_ids_of(self, futures: list[int], names: list[int]) -> list[int]:
        """A task makes its next future before its last one is freed.

        But the next task often gets all the addresses of one that has ended, and differs only in its number.
        """
        numbers = word_of_each(self._objects.memory, names, self._number_in_name)
        return [future and hash((future, number)) for future, number in zip(futures, numbers, strict=True)]

    def _derives_from_c(self, type_address: int) -> bool:
        if type_address not in self._is_c_type:
            base, objects = type_address, self._objects
            for _ in range(_MAX_BASES):
                if base and base != self._c_type:
                    base = word_of_each(objects.memory, [base], objects.layout.type_base)[0]
            self._is_c_type[type_address] = base == self._c_type
        return self._is_c_type[type_address]
