"""A target's memory as arrays of words."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Ranges = list[tuple[int, int]]

# Lower numbers are fixed labels, so that a label can also be the slot of the string that names it.
FIRST_SLOT = 2**20
# One more system call costs more than reading this much in vain.
_MAX_GAP_BYTES = 2048
_MAX_ADDRESS = 2**56
_MAX_GATHER_BYTES = 2**22
_ROWS_PER_READ = 2**14


class HeapMemory(Protocol):
    """Each list holds sorted pairs of a start and an end address, from when the census began."""

    writable: Ranges
    # The resident pages that belong to no file.
    anonymous: Ranges
    # Such pages in swap. They are read where a reference leads, but never searched.
    swapped: Ranges
    # The variables of programs and libraries, which include static types.
    data_segments: Ranges

    def read(self, address: int, size: int) -> bytes:
        """Always `size` bytes. What can't be read is zeros."""


class RangeSet:
    """Addresses, numbered without the gaps between their ranges."""

    def __init__(self, ranges: Ranges | Ints) -> None:
        pairs = np.vstack([[(0, 0)], np.asarray(ranges, np.int64).reshape(-1, 2)])
        pairs = pairs[np.argsort(pairs[:, 0], kind="stable")]
        reach = np.maximum.accumulate(pairs[:, 1])
        opens = np.append(True, pairs[1:, 0] > reach[:-1])
        self.starts: Ints = pairs[opens, 0]
        self.ends: Ints = reach[np.append(opens[1:], True)]
        lengths = self.ends - self.starts
        self._before: Ints = np.cumsum(lengths) - lengths
        self.size = int(lengths.sum())

    def _index(self, addresses: Ints) -> Ints:
        return np.maximum(np.searchsorted(self.starts, addresses, "right") - 1, 0)

    def room(self, addresses: Ints) -> Ints:
        """The bytes from each address to the end of its range, or 0."""
        return np.where(addresses > 0, np.maximum(self.ends[self._index(addresses)] - addresses, 0), 0)

    def below(self, addresses: Ints) -> Ints:
        """How many bytes of the set are below each address."""
        index = self._index(addresses)
        return self._before[index] + np.minimum(addresses, self.ends[index]) - self.starts[index]

    def offsets(self, addresses: Ints) -> Ints:
        """As `below`, but -1 for an address outside the set."""
        index = self._index(addresses)
        inside = (addresses > 0) & (addresses < self.ends[index])
        return np.where(inside, self._before[index] + addresses - self.starts[index], -1)

    def addresses(self, offsets: Ints) -> Ints:
        index = np.searchsorted(self._before, offsets, "right") - 1
        return self.starts[index] + offsets - self._before[index]


class Space:
    """Also a `Memory`. Each word where an object can be has a number, its slot, which fits in fewer bits."""

    def __init__(self, memory: HeapMemory) -> None:
        self.read = memory.read
        self.writable, self.anonymous = RangeSet(memory.writable), RangeSet(memory.anonymous)
        self._slots = RangeSet([*memory.anonymous, *memory.swapped, *memory.data_segments])
        self.slot_count = FIRST_SLOT + self._slots.size // 8

    def slots(self, addresses: Ints) -> Ints:
        """0 for an address where no object can be."""
        offsets = self._slots.offsets(addresses)
        return np.where((offsets >= 0) & (addresses & 7 == 0), FIRST_SLOT + (offsets >> 3), 0)

    def addresses(self, slots: Ints) -> Ints:
        return self._slots.addresses((slots - FIRST_SLOT) << 3)

    def address(self, slot: int) -> int:
        return int(self.addresses(np.array([slot]))[0])

    def resident_bytes(self, starts: Ints, sizes: Ints) -> Ints:
        return self.anonymous.below(starts + sizes) - self.anonymous.below(starts)

    def gather(self, regions: Sequence[int]) -> bytes | None:
        addresses, sizes = regions[::2], regions[1::2]
        if sum(sizes) > _MAX_GATHER_BYTES or not all(0 < address < _MAX_ADDRESS for address in addresses):
            return None
        return b"".join(map(self.read, addresses, sizes))

    def prepare(self, regions: Sequence[int]) -> Callable[[], bytes | None]:
        return partial(self.gather, regions)

    def fetch(self, addresses: Ints, counts: Ints) -> tuple[Ints, Ints]:
        """Reads `counts` words at each address. Returns some words, and where each span starts among them."""
        starts = np.where((addresses > 0) & (addresses < _MAX_ADDRESS), addresses >> 3, 0)
        order = np.argsort(starts, kind="stable")
        starts = starts[order]
        reach = np.maximum.accumulate(starts + counts[order])
        opens = np.append(True, starts[1:] > reach[:-1] + _MAX_GAP_BYTES // 8)
        firsts = starts[opens]
        lengths = reach[np.append(opens[1:], True)] - firsts
        data = b"".join(map(self.read, (firsts << 3).tolist(), (lengths << 3).tolist()))
        positions = np.empty_like(starts)
        positions[order] = starts + (np.cumsum(lengths) - lengths - firsts)[np.cumsum(opens) - 1]
        return np.frombuffer(data, np.int64), positions

    def rows(self, addresses: Ints, width: int) -> Ints:
        """A row of `width` words for each address."""
        parts = [np.empty((0, width), np.int64)]
        for first in range(0, len(addresses), _ROWS_PER_READ):
            some = addresses[first : first + _ROWS_PER_READ]
            words, positions = self.fetch(some, np.full(len(some), width))
            parts.append(np.ndarray((len(words) - width + 1, width), np.int64, words, 0, (8, 8))[positions])
        return parts[1] if len(parts) == 2 else np.concatenate(parts)

    def words(self, addresses: Ints) -> Ints:
        return self.rows(addresses, 1)[:, 0]


def counting_up(starts: Ints, counts: Ints) -> Ints:
    """The concatenation of `range(start, start + count)` for each pair."""
    numbers: Ints = np.arange(counts.sum())
    numbers += np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return numbers


def pieces(counts: Ints, limit: int) -> Iterator[tuple[slice, Ints, Ints]]:
    """Splits spans of any length into pieces of `limit` items: which spans, and how many to skip and take."""
    ends = np.cumsum(counts)
    starts = ends - counts
    for low in range(0, int(ends[-1]) if len(ends) else 0, limit):
        which = slice(np.searchsorted(ends, low, "right"), np.searchsorted(starts, low + limit))
        skip = np.maximum(low - starts[which], 0)
        yield which, skip, np.minimum(ends[which], low + limit) - starts[which] - skip


def distinct(values: Ints) -> Ints:
    """Sorted. `np.unique` hashes first, which is several times slower."""
    values = np.sort(values)
    return values[np.append(True, values[1:] != values[:-1])] if len(values) else values


def look_up(function: Callable[[int], Any], keys: Ints) -> Ints:
    """Calls a function that returns a number, or a tuple of them, once for each distinct key."""
    found = distinct(keys)
    return np.array([function(key) for key in found.tolist()], np.int64)[np.searchsorted(found, keys)]
