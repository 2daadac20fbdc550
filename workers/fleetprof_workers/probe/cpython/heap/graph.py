"""Reads objects and their references into a graph. It is kept in flat arrays, at about 40 bytes an object."""

from array import array
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleetprof_workers.probe.cpython.heap import buffers, extensions, frames, shapes
from fleetprof_workers.probe.cpython.heap.batch import Heap, ObjectBatch
from fleetprof_workers.probe.cpython.heap.labels import GUESS, ITEM, SKIP, VALUE
from fleetprof_workers.probe.cpython.heap.space import Flags, Ints, counting_up, distinct, pieces
from fleetprof_workers.probe.cpython.heap.type_table import HEAP_TYPE, Family

BATCH_OBJECTS = 2**14
# A dict's entry has two or three words, and no piece may end inside one.
_ENTRY_MULTIPLE = 6
_PIECE_WORDS = _ENTRY_MULTIPLE * 2**14
# Sorting this many addresses together makes reads long and few.
_SORTED_ADDRESSES = 2**20
_POPULAR_REFERENCES = 16
_SMALL_LENGTH = 256
# What the census needs at its peak, in the search for paths.
_BYTES_PER_OBJECT, _BYTES_PER_REFERENCE = 52, 9
_DECODERS = shapes.DECODERS | frames.DECODERS | extensions.DECODERS | buffers.DECODERS


class Column:
    """An array that grows without being copied."""

    def __init__(self, code: str) -> None:
        self._items = array(code)

    def __len__(self) -> int:
        return len(self._items)

    def extend(self, values: NDArray[Any]) -> None:
        self._items.frombytes(values.astype(self._items.typecode).tobytes())

    def view(self) -> NDArray[Any]:
        """The column can't grow while a view exists."""
        return np.frombuffer(self._items, self._items.typecode)


class Graph:
    """Objects are numbered in the order in which they were read. Each one's references are consecutive."""

    def __init__(self, heap: Heap, on_progress: Callable[[int, int, int], None]) -> None:
        """`on_progress` is `CensusMonitor.reading`."""
        self.heap, self._on_progress = heap, on_progress
        slot = "I" if heap.space.slot_count < 2**32 else "q"
        self.slots, self.types, self.sizes, self.degrees = Column(slot), Column("I"), Column("q"), Column("I")
        self.targets, self.labels = Column(slot), Column(slot)
        # The first has objects' numbers, and the second addresses.
        self.suspended_coroutines, self.greenlets = Column("q"), Column("q")
        # The numbers of weak references, and the slot of each one's object.
        self.weak_references, self.referents = Column("q"), Column("q")
        self.total_bytes = self.padding_bytes = self.tracked = self.waiting = 0
        # References to objects that had been freed, or were made after the census began.
        self.skipped = 0
        self._seen = np.zeros(heap.space.slot_count // 8 + 1, np.uint8)
        # Addresses to read. The lowest bit marks a guess.
        self._queue: deque[Ints] = deque()

    def checkpoint(self) -> None:
        """Call it after each piece of work. If it raises, the graph so far is still valid."""
        needed = _BYTES_PER_OBJECT * len(self.slots) + _BYTES_PER_REFERENCE * len(self.targets)
        self._on_progress(len(self.slots), self.total_bytes, needed + 8 * self.waiting)

    def is_seen(self, slots: Ints) -> Flags:
        seen: Flags = self._seen[slots >> 3] >> (slots & 7) & 1 != 0
        return seen

    def enqueue(self, addresses: Ints, *, is_guess: Flags | bool) -> None:
        # Sorted, a certain reference comes before a guess at the same address.
        marked = np.sort((addresses | is_guess)[addresses & 7 == 0])
        slots = self.heap.space.slots(marked & ~1)
        is_new = (slots != np.append(0, slots[:-1])) & (slots > 0) & ~self.is_seen(slots)
        if len(slots := slots[is_new]):
            np.bitwise_or.at(self._seen, slots >> 3, (1 << (slots & 7)).astype(np.uint8))
            self._queue.append(marked[is_new])
            self.waiting += len(slots)

    def follow(self, max_rounds: int | None = None) -> None:
        """Reads what is queued, and what that refers to. A linked list takes a round for each link."""
        while self._queue and max_rounds != 0:
            parts, count = [], 0
            while self._queue and count < _SORTED_ADDRESSES:
                parts.append(self._queue.popleft())
                count += len(parts[-1])
            addresses = np.concatenate(parts)
            del parts
            addresses.sort()
            for first in range(0, count, BATCH_OBJECTS):
                self._read(addresses[first : first + BATCH_OBJECTS])
            if max_rounds and count < BATCH_OBJECTS:
                max_rounds -= 1

    def end(self) -> None:
        """Frees what only the reading needs."""
        self._queue.clear()
        del self._seen

    def _read(self, marked: Ints) -> None:
        self.waiting -= len(marked)
        batch, is_live = ObjectBatch.read(self.heap, marked & ~1)
        self.skipped += int(np.count_nonzero(~is_live & (marked & 1 == 0)))
        if len(batch):
            self._decode(batch)
            degrees = np.zeros(len(batch), np.int64)
            try:
                self._add_references(np.concatenate(batch.spans, axis=1), degrees)
            finally:
                self.degrees.extend(degrees)
        self.checkpoint()

    def _decode(self, batch: ObjectBatch) -> None:
        heap, families = self.heap, batch.of_type("family")
        shapes.common(batch)
        is_tracked = batch.is_tracked()
        for family in np.flatnonzero(np.bincount(families)).tolist():
            members = batch.where(families == family)
            if family in _DECODERS:
                _DECODERS[family](members)
            if family == Family.COROUTINE:
                self.suspended_coroutines.extend(
                    len(self.slots) + members.places[frames.is_suspended(members)]
                )
            elif family == Family.GREENLET:
                self.greenlets.extend(members.addresses)
            elif family == Family.WEAK_REFERENCE:
                self.weak_references.extend(len(self.slots) + members.places)
                self.referents.extend(heap.space.slots(members.word(heap.layout.object_head)))
            elif family == Family.TYPE:
                is_tracked[members.places] &= members.word(heap.layout.type_flags) & HEAP_TYPE != 0
        self.slots.extend(heap.space.slots(batch.addresses))
        self.types.extend(batch.types)
        self.sizes.extend(batch.sizes)
        self.total_bytes += int(batch.sizes.sum())
        self.padding_bytes += int((-batch.sizes & 15).sum())
        self.tracked += int(np.count_nonzero(is_tracked))

    def _add_references(self, spans: Ints, degrees: Ints) -> None:
        space = self.heap.space
        holders, starts, counts, templates = spans[:, np.argsort(spans[0], kind="stable")]
        for which, skip, take in pieces(counts + -counts % _ENTRY_MULTIPLE, _PIECE_WORDS):
            take = np.minimum(take, counts[which] - skip)
            words, positions = space.fetch(starts[which] + 8 * skip, take)
            # From 3.14 on, the lowest bit of a frame's reference is a tag.
            words = words[counting_up(positions, take)] & ~1
            span = np.repeat(np.arange(which.start, which.stop), take)
            labels = self.heap.labels.at(templates[span], counting_up(skip, take))
            chosen = np.flatnonzero((labels != SKIP) & (words != 0))
            slots = np.zeros_like(words)
            slots[chosen] = space.slots(words[chosen])
            values = np.flatnonzero(labels == VALUE)
            labels[values] = np.where(slots[values - 1] > 0, slots[values - 1], ITEM)
            lost = chosen[(slots[chosen] == 0) & (labels[chosen] != GUESS)]
            self.skipped += len(distinct(words[lost][words[lost] & 7 == 0]))
            chosen = chosen[slots[chosen] > 0]
            chosen = chosen[self._are_worth_keeping(words[chosen])]
            self.targets.extend(slots[chosen])
            self.labels.extend(labels[chosen])
            degrees += np.bincount(holders[span[chosen]], minlength=len(degrees))
            self.enqueue(words[chosen], is_guess=labels[chosen] == GUESS)
            self.checkpoint()

    def _are_worth_keeping(self, addresses: Ints) -> Flags:
        """Most references are to None, small numbers and shared keys. One to each of those is enough."""
        kept, ordered = np.ones(len(addresses), bool), np.sort(addresses)
        later = ordered[_POPULAR_REFERENCES:]
        if not len(popular := distinct(later[later == ordered[: len(later)]])):
            return kept
        batch, _ = ObjectBatch.read(self.heap, popular)
        family, length = batch.of_type("family"), batch.word(self.heap.layout.object_size)
        is_leaf = (batch.of_type("flags") & HEAP_TYPE == 0) & (batch.of_type("body_words") == 0)
        is_short = np.isin(family, (Family.STR, Family.BYTES, Family.INT)) & (np.abs(length) < _SMALL_LENGTH)
        is_fixed = np.isin(family, (Family.OTHER, Family.FLOAT)) & (batch.of_type("item_size") == 0)
        if len(small := batch.addresses[is_leaf & (is_short | is_fixed)]):
            index = np.minimum(np.searchsorted(small, addresses), len(small) - 1)
            matches = np.flatnonzero(small[index] == addresses)
            first = np.full(len(small), len(addresses))
            np.minimum.at(first, index[matches], matches)
            kept[matches] = False
            kept[first] = True
        return kept
