"""Whether a thread is in the garbage collector."""

import struct
from typing import NamedTuple

from fleetprof_workers.probe.cpython.gil import runs_python
from fleetprof_workers.probe.cpython.memory import read, word_in, word_of_each
from fleetprof_workers.probe.cpython.objects import Objects
from fleetprof_workers.probe.cpython.runtime import ThreadState
from fleetprof_workers.probe.cpython.stacks import POINTER_MASK

# The counts of the three generations, each of which has a list's head and a threshold before its count.
_COUNTS = struct.Struct("<i20xi20xi")
_COUNT_OFFSET, _GENERATION_BYTES = 20, 24
# PREV_MASK_COLLECTING, in an object's link to the previous one.
_COLLECTING = 2
# Three counters for each generation. They, or a pointer to them, come just before `collecting`.
_STATISTICS_BYTES = 72
# These releases have an incremental collector, whose counts mean something else.
_INCREMENTAL = range(0x030E0000, 0x030E0500)


class RunningCollection(NamedTuple):
    # It differs from one collection to the next.
    identity: int
    # None where the collector has no generations.
    generation: int | None
    # The address of the thread's state.
    thread: int
    # False if the thread may only have got the GIL from the collecting one, and has allocated nothing since.
    is_certain: bool


def collection_of(objects: Objects, state: ThreadState) -> RunningCollection | None:
    """The collection that this thread is running. Outside a collection it costs one read.

    The flag `collecting` stays set while a finalizer or a callback runs, and so while that has let another
    thread have the GIL. But a collection starts by clearing the count of new objects, and only Python code
    raises it again. Python 3.15 names the collecting frame too.
    """
    layout = objects.layout
    if layout.interpreter_gc is None:
        return None
    size = max(layout.gc_collecting, layout.gc_frame or 0) + 8
    data = read(objects.memory, state.interpreter + layout.interpreter_gc, size)
    if not data[layout.gc_collecting] or not runs_python(objects, state):
        return None
    young, middle, old = _COUNTS.unpack_from(data, layout.gc_young_count)
    is_incremental = layout.version in _INCREMENTAL and not layout.free_threaded
    if layout.gc_frame:
        if word_in(data, layout.gc_frame) != objects.word(state.address + layout.thread_frame):
            return None
    elif young > 0 and not is_incremental:
        return None
    statistics = data[layout.gc_collecting - _STATISTICS_BYTES : layout.gc_collecting]
    if layout.gc_statistics_bytes:
        address = word_in(data, layout.gc_collecting - 8)
        statistics = read(objects.memory, address, layout.gc_statistics_bytes)
    # A collection clears the counts of the generations that it covers, and adds one to the next.
    generation = 0 if middle else 1 if old else 2
    has_generations = not (is_incremental or layout.free_threaded)
    identity = hash((state.interpreter, statistics, middle, old))
    head = layout.gc_young_count - _COUNT_OFFSET + _GENERATION_BYTES * generation
    is_certain = bool(layout.gc_frame) or not has_generations or _is_marking(objects, data, head)
    return RunningCollection(identity, generation if has_generations else None, state.address, is_certain)


def _is_marking(objects: Objects, data: bytes, head: int) -> bool:
    """Whether a generation's first or last object is flagged, as in the phases that run no Python."""
    ends = [word_in(data, head + offset) & POINTER_MASK for offset in (0, 8)]
    return any(word & _COLLECTING for word in word_of_each(objects.memory, ends, 8))
