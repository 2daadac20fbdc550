"""Every resource that has waiters, kept only as far as a second reading confirms it."""

from collections.abc import Callable, Mapping, Sequence

from fleetprof_workers.agent.cpython.instances import Instances
from fleetprof_workers.agent.cpython.resources.executors import Executors, limiters
from fleetprof_workers.agent.cpython.resources.model import Resource, Scene
from fleetprof_workers.agent.cpython.resources.pools import pools
from fleetprof_workers.agent.cpython.tasks.frames import FrameReader
from fleetprof_workers.agent.cpython.tasks.model import Stack
from fleetprof_workers.agent.cpython.tasks.with_blocks import holders_among

_MAX_RESOURCES = 1000

Alike = Sequence[Sequence[Stack]]


class Resources:
    """`awaited` has the futures that each task waits for."""

    def __init__(self, frames: FrameReader, awaited: Mapping[int, Sequence[int]]) -> None:
        self._frames, self._instances, self._executors = frames, Instances(frames.objects), Executors(awaited)

    def _find(self, alike: Alike) -> dict[int, Resource]:
        scene, found = Scene(self._frames, self._instances, alike), dict[int, Resource]()
        for find in (pools, limiters, _semaphores, _imports, self._executors.find):
            found |= find(scene)
        return found

    def confirmed(
        self, alike: Alike, read_again: Callable[[set[int], set[int]], Alike]
    ) -> dict[int, Resource]:
        """By address. `read_again` takes the waiters and the holders, and gives their stacks as they are now.

        Stacks are read one after another, and their variables later still. So one reading can show two
        holders of one connection, or a stack that waits for what it holds.
        """
        if not (first := self._find(alike)):
            return {}
        waiters = set[int]().union(*(each.waiters for each in first.values()))
        holders = set[int]().union(*(each.holders for each in first.values()))
        found: dict[int, Resource] = {}
        for address, resource in self._find(read_again(waiters, holders)).items():
            if address in first and len(found) < _MAX_RESOURCES:
                resource.waiters &= first[address].waiters
                resource.holders &= first[address].holders
                if resource.type != "executor" and len(resource.holders) > (resource.size or len(holders)):
                    resource.holders = set()
                if resource.waiters or resource.queued:
                    found[address] = resource
        return found


def _semaphores(scene: Scene) -> dict[int, Resource]:
    found: dict[int, Resource] = {}
    for stacks, depth in scene.waiting_at(("/threading.py", "acquire"), ("wait",)):
        for waiter, semaphore in scene.values(stacks, depth, "self"):
            if semaphore not in found and "Semaphore" in scene.instances.class_names(semaphore):
                # Only a bounded one remembers how many permits it has.
                size = scene.instances.integer(semaphore, "_initial_value")
                found[semaphore] = Resource("semaphore", scene.instances.class_name(semaphore), size)
            if semaphore in found:
                found[semaphore].waiters.add(waiter)
    for semaphore, holders in holders_among(scene.frames, scene.alike, found).items():
        found[semaphore].holders = set(holders)
    return found


def _imports(scene: Scene) -> dict[int, Resource]:
    found: dict[int, Resource] = {}
    threads = {stack.address for stacks in scene.alike for stack in stacks}
    for stacks, depth in scene.at(("<frozen importlib._bootstrap>", "acquire")):
        for waiter, lock in scene.values(stacks, depth, "self"):
            owner = scene.instances.integer(lock, "owner")
            if owner and owner != waiter and depth + 1 == len(stacks[0].steps):
                name = scene.instances.text(lock, "name")
                resource = Resource("import", name, holders=threads.intersection([owner]))
                found.setdefault(lock, resource).waiters.add(waiter)
    return found
