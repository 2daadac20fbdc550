"""Searches memory for the objects that no root reaches, and for the allocators' free space.

Such objects are garbage, or are held or leaked by C code. The collector's lists would give only some of them,
and break while the target runs. A word pattern that looks like an object counts only with further evidence:
the collector's links to it, or the allocator's own header.
"""

from collections.abc import Iterator

import numpy as np

from fleetprof_workers.probe.cpython.heap.batch import Heap, ObjectBatch
from fleetprof_workers.probe.cpython.heap.graph import BATCH_OBJECTS, Graph
from fleetprof_workers.probe.cpython.heap.refcounts import is_referenced
from fleetprof_workers.probe.cpython.heap.space import Flags, Ints, RangeSet
from fleetprof_workers.probe.cpython.heap.type_table import Family

_CHUNK_BYTES = 2**21
_OVERLAP_WORDS = 6
# Python's allocator of small objects. A pool has blocks of one size.
_POOL_HEADER_BYTES, _SIZE_CLASSES = 48, 32
# In the size word of a chunk of glibc's malloc.
_PREVIOUS_IN_USE, _OWN_MAPPING = 1, 2


class Sweep:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._heap = graph, graph.heap
        # Resident, and kept by Python's allocator or by malloc for later use.
        self.free_bytes = 0

    def run(self) -> None:
        """Queues what it finds."""
        space, found = self._heap.space, list[Ints]()
        for start, end in self._chunks():
            words = np.frombuffer(space.read(start, end - start + 8 * _OVERLAP_WORDS), np.int64)
            # Every allocation starts at a multiple of 16 bytes. These are the first four words at each.
            count = (end - start) // 16
            columns = [words[offset : offset + 2 * count : 2] for offset in range(4)]
            self._count_free_pools(start, words[: 2 * count + _OVERLAP_WORDS])
            self._count_free_chunks(start, columns)
            found.append(self._candidates(start, columns))
            if sum(map(len, found)) >= BATCH_OBJECTS:
                self._confirm(np.concatenate(found))
                found = []
            self._graph.checkpoint()
        if found:
            self._confirm(np.concatenate(found))

    def _chunks(self) -> Iterator[tuple[int, int]]:
        """The anonymous memory, less the buffers that are known."""
        anonymous = self._heap.space.anonymous
        gaps = np.column_stack([anonymous.ends, np.append(anonymous.starts[1:], 2**62)])
        left_out = RangeSet(np.concatenate([gaps, *self._heap.large_buffers]))
        for low, high in zip(left_out.ends[:-1].tolist(), left_out.starts[1:].tolist(), strict=True):
            for start in range(low + 15 & ~15, high & ~15, _CHUNK_BYTES):
                yield start, min(start + _CHUNK_BYTES, high & ~15)

    def _count_free_pools(self, start: int, words: Ints) -> None:
        pool_bytes = self._heap.layout.pool_bytes
        at = np.arange(-start % pool_bytes // 8, len(words) - _OVERLAP_WORDS, pool_bytes // 8)
        size, end = _pool(pool_bytes, words[at + 4], words[at + 5])
        free = end - _POOL_HEADER_BYTES - (words[at] & 0xFFFFFFFF) * size
        self.free_bytes += int(free[(size > 0) & (free > 0)].sum())

    def _count_free_chunks(self, start: int, columns: list[Ints]) -> None:
        """A free chunk is in a doubly linked list, and the next chunk begins with its size."""
        space, (_, size, forward, back) = self._heap.space, columns
        at = np.flatnonzero(size & ~0xFFFFFFFFF0 == _PREVIOUS_IN_USE)
        at = at[(size[at] > 32) & (forward[at] > 0) & (back[at] > 0) & ((forward[at] | back[at]) & 15 == 0)]
        at = at[space.slots(forward[at]) > 0]
        at = at[space.words(forward[at] + 24) == start + 16 * at]
        at = at[space.words(start + 16 * at + size[at] - 1) == size[at] - 1]
        self.free_bytes += int(space.resident_bytes(start + 16 * at, size[at] - 1).sum())

    def _candidates(self, start: int, columns: list[Ints]) -> Ints:
        space, layout = self._heap.space, self._heap.layout
        types = columns[layout.object_type // 8]
        at = np.flatnonzero((types > 2**16) & (types & ~(2**48 - 8) == 0))
        at = at[is_referenced(layout, *(column[at] for column in columns[:3]))]
        # A chunk's slots are consecutive. A list's length and items look like a header, 16 bytes into it.
        slots = space.slots(np.array([start])) + 2 * at
        at = at[~(self._graph.is_seen(slots) | self._graph.is_seen(slots - 2))]
        return start + 16 * at[space.slots(types[at]) > 0]

    def _confirm(self, addresses: Ints) -> None:
        for first in range(0, len(addresses), BATCH_OBJECTS):
            batch, _ = ObjectBatch.read(self._heap, addresses[first : first + BATCH_OBJECTS])
            if self._heap.layout.free_threaded:
                is_object = _has_owner(batch)
            else:
                is_object = np.where(batch.is_tracked(), _is_linked(batch), _is_allocated(self._heap, batch))
            self._graph.enqueue(batch.addresses[is_object], is_guess=True)


def _pool(pool_bytes: int, fifth: Ints, sixth: Ints) -> tuple[Ints, Ints]:
    """From two words of a pool's header: its block size, or 0 if it is none, and where its used part ends."""
    size_class = fifth >> 32
    size = 16 * (size_class + 1)
    is_pool = (size_class >= 0) & (size_class < _SIZE_CLASSES) & (sixth >> 32 == pool_bytes - size)
    return size * is_pool, np.minimum(sixth & 0xFFFFFFFF, pool_bytes)


def _is_linked(batch: ObjectBatch) -> Flags:
    """Either neighbour will do, since the other may have changed. The links' low bits are flags."""
    space, link = batch.heap.space, batch.addresses - 16
    is_linked: Flags = space.words((batch.word(-16) & ~3) + 8) & ~3 == link
    rest = np.flatnonzero(~is_linked)
    is_linked[rest] = space.words(batch.word(-8)[rest] & ~3) & ~3 == link[rest]
    return is_linked


def _is_allocated(heap: Heap, batch: ObjectBatch) -> Flags:
    start, pool_bytes = batch.addresses - batch.of_type("prefix_size"), heap.layout.pool_bytes
    size, end = _pool(pool_bytes, *heap.space.rows((start & -pool_bytes) + 32, 2).T)
    offset = start % pool_bytes
    in_pool = (size > 0) & (offset < end) & ((offset - _POOL_HEADER_BYTES) % np.maximum(size, 1) == 0)
    # Of what is too large for a pool, only strings and bytes are untracked and common.
    family, length, chunk = batch.of_type("family"), batch.word(heap.layout.object_size), batch.word(-8)
    width = np.where(
        family == Family.STR, batch.word(heap.layout.str_state) >> heap.layout.str_kind_bit & 7, 1
    )
    spare = (chunk & ~15) - length * width
    fits = np.isin(family, (Family.STR, Family.BYTES)) & (size == 0) & (length > 0) & (spare > 0)
    is_mapped = fits & (chunk & 15 == _OWN_MAPPING) & (spare < 2**17)
    is_chunk = fits & (chunk & _OWN_MAPPING == 0) & (spare < 128)
    is_chunk[is_chunk] = heap.space.words((start + (chunk & ~15) - 8)[is_chunk]) & _PREVIOUS_IN_USE != 0
    allocated: Flags = in_pool | is_mapped | is_chunk
    return allocated


def _has_owner(batch: ObjectBatch) -> Flags:
    """A free-threaded header is evidence enough: an owner and its count, or no owner and a shared count."""
    owner, local, shared = batch.word(0), batch.word(8) >> 32, batch.word(16)
    is_owned = (owner & 63 == 0) & (batch.heap.space.writable.room(owner) > 0) & (local > 0)
    is_ownerless = (owner == 0) & ((local == -1) | ((local == 0) & (shared & 3 == 3)))
    is_unlocked = batch.word(8) & 0xFF0000 == 0
    has_owner: Flags = is_unlocked & (batch.is_tracked() | is_owned | is_ownerless)
    return has_owner
