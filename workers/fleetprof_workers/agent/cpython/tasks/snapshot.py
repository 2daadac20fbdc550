"""Every suspended task and greenlet of a process, grouped by stack."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypedDict

from fleetprof_workers.agent.cpython.code import MAX_NAME_LENGTH, Frame
from fleetprof_workers.agent.cpython.memory import BadRead, read
from fleetprof_workers.agent.cpython.resources.finder import Resources
from fleetprof_workers.agent.cpython.resources.model import Resource, ResourceType
from fleetprof_workers.agent.cpython.runtime import Runtime
from fleetprof_workers.agent.cpython.tasks.asyncio_tasks import AsyncioTasks
from fleetprof_workers.agent.cpython.tasks.frames import FrameReader
from fleetprof_workers.agent.cpython.tasks.greenlets import MAX_SEARCH_BYTES, Greenlets
from fleetprof_workers.agent.cpython.tasks.model import (
    MAX_TASKS,
    AddressSpace,
    NotShown,
    Stack,
    Step,
    Task,
    TaskType,
    Threads,
    by_steps,
)
from fleetprof_workers.agent.cpython.tasks.waits import Waits
from fleetprof_workers.agent.cpython.values import locals_of

# A smaller batch is read sooner, so fewer of its tasks run meanwhile. Those that do go to the next size.
_BATCH_SIZES = (256, 16, 1, 1)
_NAMES = 5
_MAX_AWAITERS = 16
_HOLDER_READS = 3
# SQLAlchemy's coroutine that runs synchronous code, and its local variable for the greenlet.
_BRIDGE, _BRIDGE_LOCAL = "greenlet_spawn", "context"


# By the address of a lock, the addresses of the tasks that seem to hold it.
Claims = dict[int, list[int]]
FindClaims = Callable[[list[list[Task]]], Claims]


class Group(TypedDict):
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
    # How many stayed in one wait while they were watched, and for how long. None if they weren't watched.
    stayed: int | None
    stayed_seconds: float


class Awaited(TypedDict):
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
    groups: list[Group]
    resources: list[Awaited]
    # Tasks that were left out, because they ran each time that they were read.
    changed: int
    # Which tasks are missing and why, each as a phrase that can follow "because".
    not_shown: list[tuple[TaskType, str]]


class TaskReader:
    def __init__(self, runtime: Runtime, space: AddressSpace) -> None:
        self._runtime, self._objects, self._space = runtime, runtime.objects, space
        self._asyncio: dict[int, AsyncioTasks] = {}
        self._greenlets: Greenlets | None = None
        self._frames = FrameReader(self._objects)
        # As of the last reading.
        self.changed = 0
        self.not_shown: list[tuple[TaskType, str]] = []

    def _read(self) -> list[list[Task]]:
        """The tasks, in lists that have equal steps."""
        self._frames, self.changed, self.not_shown = FrameReader(self._objects), 0, []
        found: list[Task] = []
        interpreters = self._runtime.interpreters()
        # greenlet supports only the main interpreter.
        sources: list[tuple[TaskType, Callable[[], list[Task]]]] = [
            ("greenlet", partial(self._read_greenlets, main)) for main in interpreters[:1]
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

    def _by_source(self, tasks: Iterable[Task]) -> list[tuple[AsyncioTasks | Greenlets, list[Task]]]:
        found: dict[AsyncioTasks | Greenlets, list[Task]] = defaultdict(list)
        for task in tasks:
            if source := self._asyncio[task.interpreter] if task.type == "asyncio" else self._greenlets:
                found[source].append(task)
        return list(found.items())

    def _read_again(self, tasks: Iterable[Task]) -> list[list[Task]]:
        found: list[Task] = []
        for source, own in self._by_source(tasks):
            addresses = [task.address for task in own]
            if isinstance(source, Greenlets):
                found += source.read(self._frames, addresses)
            else:
                found += self._read_coroutines(source, addresses)
        return self._join_bridges(by_steps(task for task in found if task.steps and not task.has_changed))

    def _unmoved(self, tasks: Iterable[Task]) -> list[Task]:
        """Those that are still in the wait in which they were read."""
        return [
            task
            for source, own in self._by_source(tasks)
            for task, wait_id in zip(own, source.wait_ids(own), strict=True)
            if wait_id and wait_id == task.wait_id
        ]

    def _confirmed(self, claims: Claims, tasks: dict[int, Task], find: FindClaims) -> Claims:
        """Those of the claims that were all true at one moment.

        Tasks are read one after another, so a lock that changes hands can seem to have many holders. The
        claimants are read again. Those that stay in their waits until all have been read hold it together.
        """
        confirmed: Claims = {}
        for _ in range(_HOLDER_READS):
            if not (claims := {key: each for key, each in claims.items() if key not in confirmed}):
                break
            alike = self._read_again(tasks[address] for address in set[int]().union(*claims.values()))
            again = find(alike)
            unmoved = {task.address for task in self._unmoved(task for each in alike for task in each)}
            for key, claimants in claims.items():
                if holders := unmoved.intersection(claimants, again.get(key, ())):
                    confirmed[key] = sorted(holders)
        return confirmed

    def _read_asyncio(self, interpreter: int) -> list[Task]:
        if interpreter not in self._asyncio:
            if not (module := self._runtime.module(interpreter, "asyncio.tasks")):
                return []
            self._asyncio[interpreter] = AsyncioTasks(self._runtime, self._space, interpreter, module)
        source = self._asyncio[interpreter]
        read_batch = partial(self._read_coroutines, source)
        addresses, changed = source.addresses(), self.changed
        found = self._read_until_still("asyncio", addresses, read_batch)
        if len(found) < len(addresses) <= MAX_TASKS:
            # Some have ended since the list was read, so others have begun. Without those, the first
            # milliseconds of each task would never be seen. Those that kept changing are read again too.
            listed, self.changed = set(source.addresses()), changed
            found = [task for task in found if task.address in listed]
            newer = sorted(listed.difference(task.address for task in found))
            found += self._read_until_still("asyncio", newer, read_batch)
        return found

    def _read_coroutines(self, source: AsyncioTasks, addresses: list[int]) -> list[Task]:
        self._frames.read_coroutines(tasks := list(source.tasks(addresses)))
        # If a task has ended meanwhile, another's coroutine may have taken the place of its own.
        bodies = {task.address: task.body for task in source.tasks(addresses)}
        for task in tasks:
            task.has_changed |= bodies.get(task.address) != task.body
        return tasks

    def _read_greenlets(self, interpreter: int) -> list[Task]:
        imported = partial(self._runtime.module, interpreter)
        if not self._greenlets:
            if not (module := imported("greenlet")):
                return []
            self._greenlets = Greenlets(self._objects, self._space, module)
        # SQLAlchemy imports greenlet whether or not it is used. Its own are found without a search.
        if imported("sqlalchemy") and not (imported("gevent") or imported("eventlet")):
            return []
        addresses = self._greenlets.addresses()
        if self._greenlets.is_cut:
            searched = f"only the first {MAX_SEARCH_BYTES >> 30} GiB of its memory were searched"
            self.not_shown.append(("greenlet", searched))
        return self._read_until_still("greenlet", addresses, partial(self._greenlets.read, self._frames))

    def _read_until_still(
        self, type: TaskType, addresses: list[int], read_batch: Callable[[list[int]], list[Task]]
    ) -> list[Task]:
        if len(addresses) > MAX_TASKS:
            self.not_shown.append((type, f"only the first {MAX_TASKS:,} are read"))
        found, addresses = list[Task](), addresses[:MAX_TASKS]
        for size in _BATCH_SIZES:
            tasks = [
                t for at in range(0, len(addresses), size) for t in read_batch(addresses[at : at + size])
            ]
            found += [task for task in tasks if task.steps and not task.has_changed]
            addresses = [task.address for task in tasks if task.has_changed]
        self.changed += len(addresses)
        return found

    def _join_bridges(self, alike: list[list[Task]]) -> list[list[Task]]:
        """Puts the frames of a greenlet that a task drives in the middle of that task's stack."""
        joined: dict[tuple[Step, ...], list[Task]] = defaultdict(list)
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
        addresses = self._frames.local_of_each(tasks[0].steps[depth], frames, _BRIDGE_LOCAL)
        drivers = dict(zip(addresses, tasks, strict=True))
        for greenlet in greenlets.read(self._frames, list(drivers)):
            if not greenlet.has_changed:
                task = drivers[greenlet.address]
                task.steps[depth + 1 : depth + 1] = greenlet.steps
                task.frames[depth + 1 : depth + 1] = greenlet.frames
                yield greenlet.address

    def chains(self) -> Counter[tuple[TaskType, tuple[Frame, ...]]]:
        """How many tasks have each stack. It starts with the frames of the tasks that wait for that one."""
        alike = self._read()
        awaited = Waits(self._objects, self._frames, alike).awaited
        awaiters = {child: parent for parent, children in awaited.items() for child in children}
        numbers = {task.address: number for number, tasks in enumerate(alike) for task in tasks}

        def lineage(address: int) -> tuple[int, ...]:
            found = [address]
            while (parent := awaiters.get(found[-1])) and parent not in found and len(found) < _MAX_AWAITERS:
                found.append(parent)
            return tuple(numbers[each] for each in reversed(found))

        lineages = Counter(lineage(a) if a in awaiters else (number,) for a, number in numbers.items())
        chains: Counter[tuple[TaskType, tuple[Frame, ...]]] = Counter()
        for path, count in lineages.items():
            frames = tuple(step.frame for number in path for step in alike[number][0].steps)
            chains[alike[path[-1]][0].type, frames] += count
        return chains

    def _read_waits(self) -> tuple[list[list[Task]], Waits]:
        alike = self._read()
        waits = Waits(self._objects, self._frames, alike)
        waits.find_locks(alike)
        return alike, waits

    def snapshot(self, threads: Threads, *, with_locals: bool, pauses: Iterable[float]) -> Snapshot:
        """If tasks wait for locks or for each other, they are watched, with one look after each pause.

        `pauses` waits before it gives each item, which is the seconds that it has taken so far.
        """
        alike, waits = self._read_waits()
        every = {task.address: task for tasks in alike for task in tasks}
        holders = self._confirmed(waits.holders, every, waits.holders_among)
        # Several instructions can be on one line.
        by_frames: dict[tuple[TaskType, tuple[Frame, ...]], list[Task]] = defaultdict(list)
        for tasks in alike:
            by_frames[tasks[0].type, tuple(step.frame for step in tasks[0].steps)] += tasks
        ordered = sorted(by_frames.values(), key=len, reverse=True)
        numbers = {task.address: number for number, tasks in enumerate(ordered) for task in tasks}
        resources = self._resources(threads, alike, waits.futures, numbers)
        waiters, deadlocked, groups = Counter(waits.locks.values()), waits.deadlocked(set(every)), []
        for tasks in ordered:
            addresses = [task.address for task in tasks]
            awaited = {child for address in addresses for child in waits.awaited.get(address, ())}
            # A task in a deadlock says more than one that queues behind it.
            in_cycle = [address for address in addresses if address in deadlocked]
            locks = Counter(filter(None, map(waits.locks.get, in_cycle or addresses)))
            lock = max(locks, key=locks.__getitem__, default=0)
            groups.append(
                Group(
                    type=tasks[0].type,
                    frames=[step.frame for step in tasks[0].steps],
                    count=len(tasks),
                    names=list(filter(None, map(self._name_of, tasks[:_NAMES]))),
                    locals=self._locals_of(tasks[0]) if with_locals else None,
                    awaits=Counter(map(numbers.__getitem__, awaited)).most_common(),
                    lock=waits.type_names.get(lock, "").rpartition(".")[2],
                    lock_waiters=waiters[lock],
                    holders=Counter(map(numbers.__getitem__, holders.get(lock, ()))).most_common(),
                    deadlocked=0,
                    stayed=None,
                    stayed_seconds=0.0,
                )
            )
        snapshot = Snapshot(
            groups=groups, resources=resources, changed=self.changed, not_shown=self.not_shown
        )
        at_resources = (ordered[number] for each in resources for number, _ in each["waiting_tasks"])
        if blocked := waits.blocked(alike) | {task.address for tasks in at_resources for task in tasks}:
            stayed, seconds = self._watch(list(every.values()), blocked, pauses)
            if deadlocked := deadlocked and waits.deadlocked(stayed):
                deadlocked &= self._read_waits()[1].deadlocked(stayed)
            for group, tasks in zip(groups, ordered, strict=True):
                addresses = [task.address for task in tasks]
                group["deadlocked"] = len(deadlocked.intersection(addresses))
                group["stayed"], group["stayed_seconds"] = len(stayed.intersection(addresses)), seconds
        return snapshot

    def resources_of(self, threads: Threads) -> list[Awaited]:
        """Without a look at the tasks."""
        return self._resources(threads, [], {}, {})

    def _resources(
        self,
        threads: Threads,
        alike: list[list[Task]],
        futures: dict[int, list[int]],
        numbers: dict[int, int],
    ) -> list[Awaited]:
        """`numbers` has the index of each task's group."""
        tasks = {task.address: task for each in alike for task in each}

        def read_again(waiters: set[int], holders: set[int]) -> list[Sequence[Stack]]:
            again = self._read_again(tasks[address] for address in holders & tasks.keys())
            # Waiters can be very many, and it is enough to know that they haven't moved.
            waiting = [tasks[address] for address in (waiters - holders) & tasks.keys()]
            unmoved = self._unmoved([*(task for each in again for task in each), *waiting])
            return [*by_steps(unmoved), *by_steps(threads.read_again(waiters | holders))]

        def by_group(addresses: set[int]) -> list[tuple[int, int]]:
            return Counter(numbers[address] for address in sorted(addresses & numbers.keys())).most_common()

        found: dict[int, Resource] = {}
        with suppress(BadRead):
            found = Resources(self._frames, futures).confirmed(
                [*alike, *by_steps(threads.stacks())], read_again
            )
        return [
            Awaited(
                address=address,
                type=each.type,
                name=each.name,
                size=each.size,
                queued=each.queued,
                waiting_threads=threads.ids_of(each.waiters),
                holding_threads=threads.ids_of(each.holders),
                waiting_tasks=by_group(each.waiters),
                holding_tasks=by_group(each.holders),
            )
            for address, each in found.items()
        ]

    def _watch(self, tasks: list[Task], blocked: set[int], pauses: Iterable[float]) -> tuple[set[int], float]:
        """Those that stayed, and for how long. It ends early once all the `blocked` ones have moved.

        Addresses are soon used again, so one look could take a later wait for the same one.
        """
        stayed, watched = set[int](), 0.0
        for seconds in pauses:
            tasks = self._unmoved(tasks)
            stayed, watched = {task.address for task in tasks}, round(seconds, 3)
            if stayed.isdisjoint(blocked):
                break
        return stayed, watched

    def _name_of(self, task: Task) -> str:
        objects = self._objects
        name = (
            self._greenlets.name_of(task.address)
            if self._greenlets and task.type == "greenlet"
            else task.name
        )
        with suppress(BadRead):
            # From 3.12, the default name is formatted only when it is asked for.
            if objects.type_of(name).name == "int":
                return f"Task-{objects.integer(name)}"
            return objects.text(name, MAX_NAME_LENGTH).value
        return ""

    def _locals_of(self, task: Task) -> list[dict[str, str]]:
        read_frame = partial(read, self._objects.memory)
        return [
            locals_of(self._objects, read_frame, frame, step.code)
            for step, frame in zip(task.steps, task.frames, strict=True)
        ]
