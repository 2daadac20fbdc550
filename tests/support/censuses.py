"""A heap census taken in the tests' own process, with no agent."""

from contextlib import closing
from functools import partial

from fleetprof_workers.probe.cpython.heap.census import take_census
from fleetprof_workers.probe.linux.address_space import AddressSpace
from fleetprof_workers.probe.linux.resident_memory import ResidentMemory


class Unlimited:
    def reading(self, objects, size, memory_needed):
        pass

    def pace(self):
        pass

    def searching(self):
        pass


def count(pid, through=lambda memory: memory):
    with closing(AddressSpace(pid)) as space, closing(ResidentMemory(pid)) as memory:
        return take_census(
            through(memory), space, partial(space.variable_address, space.interpreter), Unlimited()
        )
