"""The interface of a sampler: something that reads the stacks of a Python process."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from fleetprof.profile.model import Process
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.process.target import Target


class Caveat(NamedTuple):
    """A limit on what a sampler can do with one target, for `fleetprof doctor`."""

    name: str
    detail: str
    remedy: str


class Recorder(ABC):
    """Samples one process for one capture. Times are on the monotonic clock."""

    def __init__(self, capture: Capture, target: Target, stop: asyncio.Event) -> None:
        self._capture, self._stop = capture, stop
        self.target = target
        self.process = capture.new_process(target)
        self.began_at: float | None = None
        self.ended_at = 0.0

    @property
    @abstractmethod
    def has_samples(self) -> bool:
        """Whether it has read the target at all. An idle target's CPU profile is empty all the same."""

    @abstractmethod
    async def run(self, duration: float, lock: int) -> None:
        """Samples for `duration` from the first sample, or until `stop` is set or the target exits.

        `lock` is the descriptor of the target's ptrace lock.
        """

    @abstractmethod
    def finish(self) -> None:
        """Puts the samples in `process`, and adds warnings to the capture. Runs off the event loop."""


class Sampler(Protocol):
    name: str

    def locate(self) -> str:
        """Where its program is. Raises `tool_missing` if it isn't installed."""

    async def probe(self, target: Target) -> int:
        """Reads the target once without pausing it. Sets `target.python`, and returns the thread count."""

    async def dump(self, capture: Capture, target: Target) -> Process:
        """The process with a `dump` for each thread."""

    def recorder(self, capture: Capture, target: Target, stop: asyncio.Event) -> Recorder: ...

    def caveats(self, target: Target) -> Iterator[Caveat]: ...
