"""What the modules of this package share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fleetprof_workers.probe.cpython.instances import Instances
from fleetprof_workers.probe.cpython.tasks.frames import FrameReader
from fleetprof_workers.probe.cpython.tasks.model import Stack, Task

ResourceType = Literal["semaphore", "pool", "executor", "future", "import"]
# The end of a file's path, and a function's name without its class.
Place = tuple[str, str]


@dataclass(slots=True)
class FoundResource:
    type: ResourceType
    name: str
    size: int | None = None
    queued: int = 0
    # The addresses of stacks.
    waiters: set[int] = field(default_factory=set)
    holders: set[int] = field(default_factory=set)


class StackIndex:
    """The stacks among which waiters and holders are looked for, in lists that have equal steps."""

    def __init__(self, frames: FrameReader, instances: Instances, alike: Sequence[Sequence[Stack]]) -> None:
        self.frames, self.instances, self.alike = frames, instances, alike
        self._by_function: dict[str, list[tuple[Sequence[Stack], int]]] = {}
        for stacks in alike:
            for depth, step in enumerate(stacks[0].steps):
                self._by_function.setdefault(step.name, []).append((stacks, depth))

    def at(self, place: Place) -> Iterator[tuple[Sequence[Stack], int]]:
        """The stacks that are in a call of that function, with its depth."""
        file, function = place
        for stacks, depth in self._by_function.get(function, ()):
            if stacks[0].steps[depth].code.file.endswith(file):
                yield stacks, depth

    def waiting_at(self, place: Place, callees: tuple[str, ...]) -> Iterator[tuple[Sequence[Stack], int]]:
        """Those that wait in that function itself, or in its call of one of `callees`."""
        for stacks, depth in self.at(place):
            steps = stacks[0].steps
            in_callee = depth + 1 < len(steps) and steps[depth + 1].name in callees
            if isinstance(stacks[0], Task):
                # A future and gevent's primitives are compiled, and have no frame.
                is_waiting = in_callee or depth + 1 == len(steps)
            else:
                in_wait = steps[-1].name == "wait" and steps[-1].code.file.endswith("/threading.py")
                is_waiting = in_callee and in_wait
            if is_waiting:
                yield stacks, depth

    def values(self, stacks: Sequence[Stack], depth: int, path: str) -> list[tuple[int, int]]:
        """The address of each stack in which a path such as `self._pool` has a value, and that value."""
        local, _, attributes = path.partition(".")
        frames = [stack.frames[depth] for stack in stacks]
        values = self.frames.local_of_each(stacks[0].steps[depth], frames, local)
        followed = {value: self.instances.get(value, attributes) for value in set(values)}
        pairs = zip(stacks, values, strict=True)
        return [(stack.address, followed[value]) for stack, value in pairs if followed[value]]
