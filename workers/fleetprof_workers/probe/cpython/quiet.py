"""Tells in two reads that a running thread neither collects garbage nor handles an exception."""

import struct
from collections.abc import Callable

from fleetprof_workers.probe.cpython.memory import read, word_in
from fleetprof_workers.probe.cpython.objects import Objects
from fleetprof_workers.probe.cpython.runtime import ThreadState

# The outermost exception state is a field of the thread's state. A generator's is elsewhere.
_THREAD_STATE_BYTES = 1024


def quiet_check(objects: Objects, state: ThreadState) -> Callable[[], bool] | None:
    """None unless the thread is quiet now, and outside any generator. False from the check means nothing."""
    layout, pointer = objects.layout, state.address + objects.layout.thread_exception_state
    item = objects.word(pointer)
    if layout.interpreter_gc is None or not state.address < item < state.address + _THREAD_STATE_BYTES:
        return None
    value_at = item + layout.exception_state_value
    value = word_in(read(objects.memory, value_at, 8), 0)
    if value and objects.type_of(value).name != "NoneType":
        return None
    (first, first_value), (last, last_value) = sorted([(pointer, item), (value_at, value)])
    unpack, expected = struct.Struct(f"<Q{last - first - 8}xQB").unpack, (first_value, last_value, 0)
    collecting = state.interpreter + layout.interpreter_gc + layout.gc_collecting
    gather = objects.memory.prepare([first, last + 8 - first, collecting, 1])
    return lambda: (data := gather()) is not None and unpack(data) == expected
