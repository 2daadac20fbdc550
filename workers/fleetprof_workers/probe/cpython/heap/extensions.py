"""Containers from extension modules. Their structs are in no header of CPython's, so each is given here.

Fields are counted in words after the object's header. Tests check the sizes against each Python's own.
"""

import numpy as np

from fleetprof_workers.probe.cpython.heap.batch import ObjectBatch
from fleetprof_workers.probe.cpython.heap.labels import GUESS
from fleetprof_workers.probe.cpython.heap.shapes import Decoder, dict_table
from fleetprof_workers.probe.cpython.heap.space import Ints
from fleetprof_workers.probe.cpython.heap.type_table import Family
from fleetprof_workers.probe.cpython.memory import word_in

_BLOCK_ITEMS = 64
_BLOCK_BYTES = 8 * (_BLOCK_ITEMS + 2)
_MAX_BLOCKS = 2**19
_ORDER_NODE_BYTES = 32
_OWNS_DATA = 4
_OBJECT_DTYPE = 17
_MAX_DIMENSIONS = 64


def _fields(batch: ObjectBatch, count: int) -> list[Ints]:
    return [batch.word(batch.heap.layout.object_head + 8 * index) for index in range(count)]


def _ordered_dict(batch: ObjectBatch) -> None:
    """A dict, a linked list of its keys, and a pointer into that list for each place in the hash table."""
    size = dict_table(batch)
    batch.add_bytes(8 * size + _ORDER_NODE_BYTES * np.clip(_fields(batch, 1)[0], 0, size))


def _deque(batch: ObjectBatch) -> None:
    """A chain of blocks, each of a left link, the items and a right link."""
    read, items = batch.heap.space.read, batch.heap.labels.items
    length, _, right_block, _, right_index = _fields(batch, 5)
    last = np.clip(np.minimum(length, right_index + 1), 0, _BLOCK_ITEMS)
    batch.add_bytes(_BLOCK_BYTES)
    batch.refer(right_block + 8 * (right_index + 2 - last), last, items)
    # From the right, since a consumer frees the blocks on the left.
    spans: list[tuple[int, int, int, int]] = []
    longer = np.column_stack([batch.places, right_block, length - last])[length > last]
    for place, block, left in longer.tolist():
        seen = {0, block}
        while left > 0 and len(spans) < _MAX_BLOCKS and (block := word_in(read(block, 8), 0, 7)) not in seen:
            seen.add(block)
            count = min(left, _BLOCK_ITEMS)
            spans.append((place, block + 8 * (1 + _BLOCK_ITEMS - count), count, items))
            left -= count
        batch.sizes[place] += _BLOCK_BYTES * (len(seen) - 2)
    batch.spans.append(np.array(spans, np.int64).reshape(-1, 4).T)


def _simple_queue(batch: ObjectBatch) -> None:
    """From 3.13 on, a ring buffer whose unused places are empty. Before, a list."""
    if batch.heap.layout.minor >= 13:
        *_, items, capacity = _fields(batch, 5)
        batch.refer(items, batch.add_buffer(items, capacity, 8), batch.heap.labels.items)


def _string_io(batch: ObjectBatch) -> None:
    """Until it is first read, its text is in a buffer of the interpreter's, which is often a string."""
    buffer, _, _, capacity = _fields(batch, 4)
    batch.add_buffer(buffer, capacity, 4)


def _array(batch: ObjectBatch) -> None:
    _, items, capacity, description = _fields(batch, 4)
    # The item size is an int after the type code.
    item_size = batch.heap.space.words(description) >> 32
    batch.add_buffer(items, capacity, item_size * ((item_size > 0) & (item_size <= 16)))


def _ndarray(batch: ObjectBatch) -> None:
    """The same in NumPy 1 and 2. A view owns no data, and refers to the object that does."""
    heap, header = batch.heap, batch.heap.layout.object_head
    batch.refer_at(header + 32, heap.labels.named("base"))
    batch.refer_at(header + 40, GUESS)
    data, rank, shape, strides, _, dtype, flags = _fields(batch, 7)
    rank = np.minimum(rank & 0xFFFFFFFF, _MAX_DIMENSIONS)
    batch.add_bytes(16 * rank)
    # An array that owns its data has no gaps, so its size is that of its outermost axis.
    size, is_empty = np.zeros_like(rank), np.zeros(len(rank), bool)
    for axis in range(rank.max()):
        has = np.flatnonzero(rank > axis)
        length, stride = (heap.space.words(array[has] + 8 * axis) for array in (shape, strides))
        size[has] = np.maximum(size[has], length * np.abs(stride))
        is_empty[has] |= length == 0
    size = batch.add_buffer(data, size * (~is_empty & (flags & _OWNS_DATA != 0)), 1)
    holds_objects = heap.space.words(dtype + header + 8) >> 32 == _OBJECT_DTYPE
    batch.refer(data, size // 8 * holds_objects, heap.labels.items)


DECODERS: dict[int, Decoder] = {
    Family.ORDERED_DICT: _ordered_dict,
    Family.DEQUE: _deque,
    Family.SIMPLE_QUEUE: _simple_queue,
    Family.STRING_IO: _string_io,
    Family.ARRAY: _array,
    Family.NDARRAY: _ndarray,
}
