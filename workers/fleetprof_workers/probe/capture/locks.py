"""The per-process ptrace lock, and the node's capture slots."""

import asyncio
import fcntl
import heapq
import itertools
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from weakref import WeakValueDictionary

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.probe.preflight.checks import exited
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.supervised.runner import first_of

_POLL_SECONDS = 0.05


class Stopped(Exception):
    """The capture was cancelled before it had any result."""


class Slots:
    """A semaphore that serves single requests before batch members, and otherwise in arrival order.

    Up to `spare` single requests may exceed the count, so that a long batch can't keep them waiting.
    """

    def __init__(self, count: int, *, spare: int = 0) -> None:
        self._count, self._spare = count, spare
        # Counts of holders, by whether they are batch members.
        self._holders = {False: 0, True: 0}
        self._waiting: list[tuple[bool, int, asyncio.Event]] = []
        self._arrivals = itertools.count()

    @asynccontextmanager
    async def hold(self, stop: asyncio.Event, *, in_batch: bool) -> AsyncIterator[None]:
        granted = asyncio.Event()
        heapq.heappush(self._waiting, (in_batch, next(self._arrivals), granted))
        self._grant()
        try:
            if not granted.is_set():
                await first_of(granted, stop)
            if stop.is_set():
                raise Stopped
            yield
        finally:
            if granted.is_set():
                self._holders[in_batch] -= 1
            # Marks an entry that is still in the heap as abandoned.
            granted.set()
            self._grant()

    def _grant(self) -> None:
        while self._waiting:
            in_batch, _, granted = self._waiting[0]
            if not granted.is_set():
                spare = 0 if in_batch else min(self._spare, self._holders[True])
                if sum(self._holders.values()) >= self._count + spare:
                    return
                self._holders[in_batch] += 1
                granted.set()
            heapq.heappop(self._waiting)


class ProcessLocks:
    """One lock for each process, covering every use of ptrace.

    The lock is a flock on the process's folder in /proc. So it needs no file of ours, other agents on the
    node respect it, and a supervisor that holds the descriptor keeps it when the agent is killed.
    """

    def __init__(self) -> None:
        self._queues: WeakValueDictionary[tuple[int, int], Slots] = WeakValueDictionary()

    @asynccontextmanager
    async def hold(
        self, target: TargetProcess, stop: asyncio.Event, *, in_batch: bool, timeout: float
    ) -> AsyncIterator[int]:
        """Waits without limit for this agent's earlier captures, and up to `timeout` for other agents'."""
        queue = self._queues.setdefault((target.pid, target.start_ticks), Slots(1))
        async with queue.hold(stop, in_batch=in_batch):
            deadline = time.monotonic() + timeout
            while not stop.is_set():
                with self.try_hold(target) as fd:
                    if fd is not None:
                        yield fd
                        return
                if time.monotonic() > deadline:
                    raise FleetprofError(
                        ErrorCode.START_TIMEOUT,
                        f"Something else held the lock on pid {target.pid} for {timeout:.0f} s.",
                        "Another fleetprof is probably profiling it; `lslocks` names the holder.",
                    )
                await first_of(stop, timeout=_POLL_SECONDS)
            raise Stopped

    @contextmanager
    def try_hold(self, target: TargetProcess) -> Iterator[int | None]:
        """Yields the lock's descriptor, or None if it is taken."""
        try:
            fd = os.open(f"/proc/{target.pid}", os.O_RDONLY | os.O_DIRECTORY)
        except (FileNotFoundError, ProcessLookupError):
            raise exited(target) from None
        try:
            if not target.is_alive():
                raise exited(target)
            yield fd if _try_flock(fd) else None
        finally:
            os.close(fd)


def _try_flock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
