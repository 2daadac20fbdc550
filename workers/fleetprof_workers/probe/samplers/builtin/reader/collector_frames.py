"""Adds the frame `<garbage collection>` to the stacks that were read during a collection."""

from fleetprof.common.source_paths import COLLECTOR_FRAME
from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.cpython.collector import RunningCollection
from fleetprof_workers.probe.cpython.stacks import SHORT_CALLS

_MAX_REMEMBERED = 1000


class CollectorFrames:
    """A collection runs under one stack. If it shows another, a finalizer has let Python code run, and later
    readings of that collection can't be told from that code.
    """

    def __init__(self) -> None:
        self._stacks: dict[int, int | None] = {}
        # The threads that have certainly collected. Only their uncertain readings count.
        self._collectors: set[int] = set()

    def add_to(self, frames: list[Frame], collection: RunningCollection) -> None:
        if len(self._stacks) > _MAX_REMEMBERED:
            self._stacks, self._collectors = {}, set()
        if collection.is_certain:
            self._collectors.add(collection.thread)
        # A stack that was cut was still changing, so the collection is of another moment.
        if frames[-1:] == [SHORT_CALLS] or collection.thread not in self._collectors:
            return
        stack = hash(tuple(frames))
        if self._stacks.setdefault(collection.identity, stack) == stack:
            frames.append(COLLECTOR_FRAME)
        else:
            self._stacks[collection.identity] = None
