"""What the modules of this package share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol

from fleetprof_workers.agent.cpython.code import Code, Frame

MAX_TASKS = 200_000
TaskType = Literal["asyncio", "greenlet"]


class NotShown(Exception):
    """Tasks of one type can't be read. The message can follow "because"."""


class AddressSpace(Protocol):
    def refresh(self) -> None: ...

    def variable_address(self, library: re.Pattern[str], name: str) -> int | None: ...

    def file_mapping_at(self, address: int) -> range: ...

    def resident_heap(self) -> Iterator[range]: ...


@dataclass(eq=False, slots=True)
class Step:
    """One instruction at which frames are suspended. There is one object for each."""

    code: Code
    position: int
    frame: Frame
    # The slots of its frames that come before the value stack.
    variables: int
    # A greenlet's frame is in the middle of a call. A coroutine's has yielded.
    is_in_call: bool

    @property
    def function(self) -> str:
        return self.frame[0]


@dataclass(eq=False, slots=True)
class Task:
    """An asyncio task or a greenlet. Its numbers are addresses."""

    address: int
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
    # Outermost first. They are empty for one that is running or has ended.
    steps: list[Step] = field(default_factory=list)
    frames: list[int] = field(default_factory=list)
    has_changed: bool = False
