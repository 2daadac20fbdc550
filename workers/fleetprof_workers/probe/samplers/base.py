"""The interface of a sampler: something that reads the stacks of a Python process."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.profile.model import ProfiledProcess
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.process.target import TargetProcess


class Caveat(NamedTuple):
    """A limit on what a sampler can do with one target, for `fleetprof doctor`."""

    name: str
    detail: str
    remedy: str


class Probe(NamedTuple):
    sampler: str
    threads: int
    caveats: tuple[Caveat, ...] = ()


class DumpPause(NamedTuple):
    """Whether a dump pauses its target."""

    pauses: bool = False
    # The descriptor of the target's ptrace lock, if the dump has taken it.
    lock: int | None = None
    # Why it doesn't pause though it was asked to, as a phrase that can follow "because".
    obstacle: str | None = None


class Unsupported(Exception):
    """This sampler can't read the target, but another may. The message can follow "because"."""


class Collector(ABC):
    """Samples one process for one capture. Times are on the monotonic clock."""

    def __init__(self, capture: Capture, target: TargetProcess, stop: asyncio.Event) -> None:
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
    def finish(self) -> None:
        """Puts the samples in `process`, and adds warnings to the capture. Runs off the event loop."""

    def _seconds_left(self, duration: float) -> float:
        return duration if self.began_at is None else self.began_at + duration - time.monotonic()

    def _begin(self, moment: float) -> None:
        if self.began_at is None:
            self.began_at = moment
            self._capture.began_at(moment)

    def _end_early(self, error: FleetprofError) -> None:
        """Keeps the samples so far. Raises the error if there are none."""
        if not self.has_samples:
            raise error
        if self.target.is_alive():
            self._capture.profile.partial = True
            self._capture.warn(WarningCode.ENDED_EARLY, f"Sampling ended early. {error.detail}")


class Sampler(Protocol):
    async def probe(self, target: TargetProcess) -> Probe:
        """Reads the target once without pausing it, and sets `target.python`."""

    async def dump(self, capture: Capture, target: TargetProcess) -> ProfiledProcess:
        """The process with a `dump` for each thread. It is paused only if the options say `must_pause`."""

    async def record(
        self, capture: Capture, target: TargetProcess, stop: asyncio.Event, duration: float, lock: int
    ) -> Collector:
        """Samples for `duration` from the first sample, or until `stop` is set or the target exits.

        `lock` is the descriptor of the target's ptrace lock.
        """


@contextmanager
def dump_pause(capture: Capture, target: TargetProcess, *, shares_lock: bool = False) -> Iterator[DumpPause]:
    """Holds the ptrace lock for a dump that was asked to pause. A dump never waits for that lock.

    `shares_lock` says that the lock's holder lets this dump pause the target too.
    """
    if not capture.options.must_pause:
        yield DumpPause()
        return
    with capture.node.locks.try_hold(target) as lock:
        if lock is None and not shares_lock:
            yield DumpPause(obstacle="another capture of it is running")
        elif reason := target.reason_not_to_pause():
            yield DumpPause(obstacle=f"it {reason}")
        else:
            yield DumpPause(pauses=True, lock=lock)


def warn_no_native(capture: Capture, pid: int, reason: str) -> None:
    capture.warn(WarningCode.NATIVE_UNAVAILABLE, f"Pid {pid} has no native frames, because {reason}.")


def unsafe_to_pause(pid: int, reason: str) -> FleetprofError:
    return FleetprofError(
        ErrorCode.TARGET_UNSAFE,
        f"Pid {pid} {reason}, so it can't be paused for sampling.",
        "Leave out sampling pausing, or try again when that is over.",
    )
