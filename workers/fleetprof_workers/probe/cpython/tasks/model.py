"""What the modules of this package share."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeVar

from fleetprof_workers.probe.cpython.code import Code, Frame

MAX_TASKS = 200_000
TaskType = Literal["asyncio", "greenlet"]


class NotShown(Exception):
    """Tasks of one type can't be read. The message can follow "because"."""


class MappedLibraries(Protocol):
    def refresh(self) -> None: ...

    def variable_address(self, library: re.Pattern[str], name: str) -> int | None: ...

    def file_mapping_at(self, address: int) -> range: ...

    def resident_heap(self) -> Iterator[range]: ...


@dataclass(eq=False, slots=True)
class SuspensionPoint:
    """One instruction at which frames are suspended. There is one object for each."""

    code: Code
    position: int
    frame: Frame
    # The slots of its frames that come before the value stack.
    variables: int
    # A thread's or a greenlet's frame is in the middle of a call. A coroutine's has yielded.
    is_in_call: bool

    @property
    def function(self) -> str:
        return self.frame[0]

    @property
    def name(self) -> str:
        """Without its class, which a thread's step lacks before 3.11."""
        return self.frame[0].rpartition(".")[2]


@dataclass(eq=False, slots=True)
class Stack:
    """The frames of a task or of a thread. A thread's address is its pthread id."""

    address: int
    # Outermost first. They are empty for a task that is running or has ended.
    steps: list[SuspensionPoint] = field(default_factory=list, kw_only=True)
    frames: list[int] = field(default_factory=list, kw_only=True)

    @property
    def live_frames(self) -> list[tuple[int, Code]]:
        return list(zip(self.frames, (step.code for step in self.steps), strict=True))


@dataclass(eq=False, slots=True)
class Task(Stack):
    """An asyncio task or a greenlet. Its numbers are addresses."""

    type: TaskType
    # Its coroutine, or for a greenlet the C++ object that holds its state.
    body: int = 0
    # The future that it waits for.
    future: int = 0
    # A str, or the number in "Task-1".
    name: int = 0
    interpreter: int = 0
    # It differs from one wait to the next, unless their addresses happen to be equal. 0 outside a wait.
    wait_id: int = 0
    has_changed: bool = False


class Threads(Protocol):
    """The threads of a dump."""

    def stacks(self) -> list[Stack]: ...

    def read_again(self, addresses: Collection[int]) -> list[Stack]: ...

    def ids_of(self, addresses: Collection[int]) -> list[int]: ...


_AnyStack = TypeVar("_AnyStack", bound=Stack)


def by_steps(stacks: Iterable[_AnyStack]) -> list[list[_AnyStack]]:
    """In lists that have equal steps."""
    found: dict[tuple[SuspensionPoint, ...], list[_AnyStack]] = defaultdict(list)
    for stack in stacks:
        found[tuple(stack.steps)].append(stack)
    return list(found.values())
