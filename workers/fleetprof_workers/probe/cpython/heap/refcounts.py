"""Tells a live object from freed memory, which keeps its type and its stale pointers."""

import numpy as np

from fleetprof_workers.probe.cpython.heap.space import Flags, Ints, Space
from fleetprof_workers.probe.cpython.layout import Layout


def is_referenced(layout: Layout, first: Ints, second: Ints, third: Ints) -> Flags:
    """From an object's first words. A freed one has a count of 0, or the allocator's pointer in its place."""
    if layout.free_threaded:
        # The owner's count is the top half of the second word. The third is the others', with two flags.
        is_counted: Flags = (second >> 32 != 0) | (third >> 2 != 0)
        # From 3.14 on, 2**62 is added to it for an object whose references from frames aren't counted.
        is_small: Flags = ((third + 2**35) & ~(2**62)) >> 36 == 0
        has_few_flags: Flags = second & 0xFFF0 == 0
        return is_counted & is_small & has_few_flags
    # From 3.14 on, the top 16 bits are flags. An immortal object's count can drift just past 32 bits.
    count = first & 2**48 - 1 if layout.minor >= 14 else first
    return (count > 0) & (count < 2**33)


def is_live(space: Space, layout: Layout, address: int) -> bool:
    """Ask after reading an object's name. Once it is freed, a string of data can take the name's place."""
    # As arrays, since numpy warns when a scalar overflows, and these words can be anything.
    words = np.frombuffer(space.read(address, 24), np.int64).reshape(3, 1)
    return bool(is_referenced(layout, *words)[0])
