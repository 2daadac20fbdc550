"""Reads every suspended task and greenlet of a process."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from fleetprof_workers.probe.cpython.code import MAX_NAME_LENGTH, Frame
from fleetprof_workers.probe.cpython.code_cache import CodeCache
from fleetprof_workers.probe.cpython.memory import BadRead, read
from fleetprof_workers.probe.cpython.runtime import Runtime
from fleetprof_workers.probe.cpython.tasks.asyncio_tasks import AsyncioTasks
from fleetprof_workers.probe.cpython.tasks.frames import FrameReader
from fleetprof_workers.probe.cpython.tasks.greenlets import MAX_SEARCH_BYTES, Greenlets
from fleetprof_workers.probe.cpython.tasks.model import (
    MAX_TASKS,
    MappedLibraries,
    NotShown,
    SuspensionPoint,
    Task,
    TaskType,
    by_steps,
)
from fleetprof_workers.probe.cpython.tasks.waits import Waits
from fleetprof_workers.probe.cpython.values import locals_of

# A smaller batch is read sooner, so fewer of its tasks run meanwhile. Those that do go to the next size.
_BATCH_SIZES = (256, 16, 1, 1)
MAX_AWAITERS = 16
_MAX_MOVED = 512
_MODULE_SECONDS = 1.0
# SQLAlchemy's coroutine that runs synchronous code, and its local variable for the greenlet.
_BRIDGE, _BRIDGE_LOCAL = "greenlet_spawn", "context"
_Source = AsyncioTasks | Greenlets


class Chains(NamedTuple):
    # The tasks by their stacks, each of which starts with the frames of the tasks that wait for it.
    stacks: list[tuple[tuple[Frame, ...], list[Task]]]
    # By a task's address, one that waits for it.
    awaiters: dict[int, Task]


class TaskReader:
    def __init__(self, runtime: Runtime, space: MappedLibraries) -> None:
        self._runtime, self._objects, self._space = runtime, runtime.objects, space
        self._asyncio: dict[int, AsyncioTasks] = {}
        self._greenlets: Greenlets | None = None
        self._codes = CodeCache(self._objects)
        # By interpreter and name: a module's address or None, and when it was looked for.
        self._modules: dict[tuple[int, str], tuple[int | None, float]] = {}
        # As of the last reading.
        self.frames = self.new_frame_reader()
        self.changed = 0
        self.not_shown: list[tuple[TaskType, str]] = []

    def new_frame_reader(self) -> FrameReader:
        return FrameReader(self._objects, codes=self._codes)

    def _module(self, interpreter: int, name: str) -> int | None:
        """A search takes milliseconds, which is too long for every tick."""
        address, at = self._modules.get((interpreter, name), (None, -math.inf))
        if not address and time.monotonic() - at > _MODULE_SECONDS:
            address = self._runtime.module(interpreter, name)
            self._modules[interpreter, name] = address, time.monotonic()
        return address

    def read(self, *, is_repeat: bool = False) -> list[list[Task]]:
        """The tasks, in lists that have equal steps. A repeat follows a reading at once, and is quicker."""
        self.frames = self.frames if is_repeat else self.new_frame_reader()
        self.changed, self.not_shown = 0, []
        found: list[Task] = []
        interpreters = self._runtime.interpreters()
        # greenlet supports only the main interpreter.
        sources: list[tuple[TaskType, Callable[[], list[Task]]]] = [
            ("greenlet", partial(self._read_greenlets, main, is_repeat)) for main in interpreters[:1]
        ]
        sources += [("asyncio", partial(self._read_asyncio, each)) for each in interpreters]
        for type, source in sources:
            try:
                found += source()
            except NotShown as reason:
                self.not_shown.append((type, str(reason)))
            except BadRead:
                self.not_shown.append((type, "their list changed while it was read"))
        return self._join_bridges(by_steps(found))

    def _by_source(self, tasks: Iterable[Task]) -> list[tuple[_Source, list[Task]]]:
        found: dict[_Source, list[Task]] = defaultdict(list)
        for task in tasks:
            if source := self._asyncio[task.interpreter] if task.type == "asyncio" else self._greenlets:
                found[source].append(task)
        return list(found.items())

    def _read_again(self, tasks: Iterable[Task]) -> list[list[Task]]:
        found: list[Task] = []
        for source, own in self._by_source(tasks):
            found += source.read(self.frames, [task.address for task in own])
        return self._join_bridges(by_steps(task for task in found if task.steps and not task.has_changed))

    def unmoved(self, tasks: Iterable[Task]) -> list[Task]:
        """Those that are still in the wait in which they were read."""
        return [
            task
            for source, own in self._by_source(tasks)
            for task, wait_id in zip(own, source.wait_ids(own), strict=True)
            if wait_id and wait_id == task.wait_id
        ]

    def likely_holders(self, holders: Iterable[Task], waiters: list[Task]) -> list[list[Task]]:
        """Reads again those that seemed to hold something, and the waiters that may have got it since.

        Tasks are read one after another, so what changes hands can seem to have many holders, or none. Those
        that hold it in this reading, and then are still `unmoved`, all held it at one moment.
        """
        moved = set(waiters).difference(self.unmoved(waiters))
        return self._read_again({*holders, *islice(moved, _MAX_MOVED)})

    def asyncio_of(self, interpreter: int) -> AsyncioTasks | None:
        if interpreter not in self._asyncio and (module := self._module(interpreter, "asyncio.tasks")):
            self._asyncio[interpreter] = AsyncioTasks(self._runtime, self._space, interpreter, module)
        return self._asyncio.get(interpreter)

    def greenlets_of(self, interpreter: int) -> Greenlets | None:
        if not self._greenlets and (module := self._module(interpreter, "greenlet")):
            self._greenlets = Greenlets(self._objects, self._space, module)
        return self._greenlets

    def _read_asyncio(self, interpreter: int) -> list[Task]:
        if not (source := self.asyncio_of(interpreter)):
            return []
        addresses, changed = source.addresses(), self.changed
        found = self._read_until_still("asyncio", source, addresses)
        if len(found) < len(addresses) <= MAX_TASKS:
            # Some have ended since the list was read, so others have begun. Without those, the first
            # milliseconds of each task would never be seen. Those that kept changing are read again too.
            listed, self.changed = set(source.addresses()), changed
            found = [task for task in found if task.address in listed]
            newer = sorted(listed.difference(task.address for task in found))
            found += self._read_until_still("asyncio", source, newer)
        return found

    def _read_greenlets(self, interpreter: int, is_repeat: bool) -> list[Task]:
        imported = partial(self._module, interpreter)
        if not (greenlets := self.greenlets_of(interpreter)):
            return []
        # SQLAlchemy imports greenlet whether or not it is used. Its own are found without a search.
        if imported("sqlalchemy") and not (imported("gevent") or imported("eventlet")):
            return []
        addresses = greenlets.addresses(is_repeat=is_repeat)
        if greenlets.is_cut:
            searched = f"only the first {MAX_SEARCH_BYTES >> 30} GiB of its memory were searched"
            self.not_shown.append(("greenlet", searched))
        return self._read_until_still("greenlet", greenlets, addresses)

    def _read_until_still(self, type: TaskType, source: _Source, addresses: list[int]) -> list[Task]:
        if len(addresses) > MAX_TASKS:
            self.not_shown.append((type, f"only the first {MAX_TASKS:,} are read"))
        found, addresses = list[Task](), addresses[:MAX_TASKS]
        for size in _BATCH_SIZES:
            batches = (addresses[at : at + size] for at in range(0, len(addresses), size))
            tasks = [task for batch in batches for task in source.read(self.frames, batch)]
            found += [task for task in tasks if task.steps and not task.has_changed]
            addresses = [task.address for task in tasks if task.has_changed]
        self.changed += len(addresses)
        return found

    def _join_bridges(self, alike: list[list[Task]]) -> list[list[Task]]:
        """Puts the frames of a greenlet that a task drives in the middle of that task's stack."""
        joined: dict[tuple[SuspensionPoint, ...], list[Task]] = defaultdict(list)
        inside: set[int] = set()
        for tasks in alike:
            bridges = [depth for depth, step in enumerate(tasks[0].steps) if step.function == _BRIDGE]
            if not (bridges and self._greenlets):
                joined[tuple(tasks[0].steps)] += tasks
                continue
            for depth in reversed(bridges):
                try:
                    inside.update(self._join_bridge(tasks, depth, self._greenlets))
                except BadRead:
                    continue
                except NotShown as reason:
                    if ("greenlet", str(reason)) not in self.not_shown:
                        self.not_shown.append(("greenlet", str(reason)))
            for task in tasks:
                joined[tuple(task.steps)].append(task)
        remaining = ([task for task in tasks if task.address not in inside] for tasks in joined.values())
        return list(filter(None, remaining)) if inside else list(joined.values())

    def _join_bridge(self, tasks: list[Task], depth: int, greenlets: Greenlets) -> Iterator[int]:
        frames = [task.frames[depth] for task in tasks]
        addresses = self.frames.local_of_each(tasks[0].steps[depth], frames, _BRIDGE_LOCAL)
        drivers = dict(zip(addresses, tasks, strict=True))
        for greenlet in greenlets.read(self.frames, list(drivers)):
            if not greenlet.has_changed:
                task = drivers[greenlet.address]
                task.steps[depth + 1 : depth + 1] = greenlet.steps
                task.frames[depth + 1 : depth + 1] = greenlet.frames
                yield greenlet.address

    def chains(self, *, is_repeat: bool = False) -> Chains:
        alike = self.read(is_repeat=is_repeat)
        awaited = Waits(self.frames, alike).awaited
        awaiters = {child: parent for parent, children in awaited.items() for child in children}
        numbers = {task.address: number for number, tasks in enumerate(alike) for task in tasks}

        def lineage(address: int) -> tuple[int, ...]:
            found = [address]
            while (parent := awaiters.get(found[-1])) and parent not in found and len(found) < MAX_AWAITERS:
                found.append(parent)
            return tuple(numbers[each] for each in reversed(found))

        lineages: dict[tuple[int, ...], list[Task]] = defaultdict(list)
        for number, tasks in enumerate(alike):
            for task in tasks:
                lineages[lineage(task.address) if task.address in awaiters else (number,)].append(task)
        stacks = [
            (tuple(step.frame for number in path for step in alike[number][0].steps), tasks)
            for path, tasks in lineages.items()
        ]
        parents = set(awaiters.values())
        by_address = {task.address: task for tasks in alike for task in tasks if task.address in parents}
        return Chains(stacks, {child: by_address[parent] for child, parent in awaiters.items()})

    def name_of(self, task: Task) -> str:
        """An ended task's name is freed, and any text can take its place. So the task must still have it."""
        objects, name = self._objects, self._name_address(task)
        with suppress(BadRead):
            # From 3.12, the default name is formatted only when it is asked for.
            if objects.type_of(name).name == "int":
                text = f"Task-{objects.integer(name)}"
            else:
                text = objects.text(name, MAX_NAME_LENGTH).value
            return text if self._name_address(task) == name else ""
        return ""

    def _name_address(self, task: Task) -> int:
        ((source, _),) = self._by_source([task])
        return source.name_of(task.address)

    def locals_of(self, task: Task) -> list[dict[str, str]]:
        read_frame = partial(read, self._objects.memory)
        return [
            locals_of(self._objects, read_frame, frame, step.code)
            for step, frame in zip(task.steps, task.frames, strict=True)
        ]
