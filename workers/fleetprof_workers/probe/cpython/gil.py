"""Who holds an interpreter's GIL."""

import struct
from typing import NamedTuple

from fleetprof_workers.probe.cpython.memory import read, word_in
from fleetprof_workers.probe.cpython.objects import Objects
from fleetprof_workers.probe.cpython.runtime import ThreadState

# These three fields follow each other in every version.
_FIELDS = struct.Struct("<Qi4xQ")
_ATTACHED = 1


class Gil(NamedTuple):
    # The address of the thread state that holds it, or held it last.
    last_holder: int
    locked: int
    # It grows each time that the GIL goes to another thread.
    switches: int

    def is_held_by(self, state: ThreadState) -> bool:
        return self.locked == 1 and self.last_holder == state.address


def gil_of(objects: Objects, state: ThreadState) -> Gil:
    data = read(objects.memory, state.gil + objects.layout.gil_holder, _FIELDS.size)
    return Gil._make(_FIELDS.unpack(data))


def runs_python(objects: Objects, state: ThreadState) -> bool:
    """Whether it holds the GIL or, in a free-threaded build, is attached to its interpreter."""
    if offset := objects.layout.thread_attached:
        return word_in(read(objects.memory, state.address + offset, 4), 0) == _ATTACHED
    return gil_of(objects, state).is_held_by(state)
