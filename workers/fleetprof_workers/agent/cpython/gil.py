"""Who holds an interpreter's GIL."""

import struct
from typing import NamedTuple

from fleetprof_workers.agent.cpython.memory import read
from fleetprof_workers.agent.cpython.objects import Objects
from fleetprof_workers.agent.cpython.runtime import ThreadState

# These three fields follow each other in every version.
_FIELDS = struct.Struct("<Qi4xQ")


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
