"""The sizes and the references of the built-in types. Sizes are as allocated, before any rounding."""

from collections.abc import Callable

import numpy as np

from fleetprof_workers.probe.cpython.heap.batch import Heap, ObjectBatch
from fleetprof_workers.probe.cpython.heap.labels import (
    INSTANCE_DICT,
    INTERNAL,
    ITEM,
    KEY,
    SKIP,
    UNNAMED,
    VALUE,
)
from fleetprof_workers.probe.cpython.heap.space import Ints, look_up
from fleetprof_workers.probe.cpython.heap.type_table import HEAP_TYPE, Family
from fleetprof_workers.probe.cpython.layout import Layout
from fleetprof_workers.probe.cpython.memory import word_in
from fleetprof_workers.probe.cpython.objects import INLINE_VALUES, MANAGED_DICT, entries_of

Decoder = Callable[[ObjectBatch], object]

_GENERAL_KEYS, _SPLIT_KEYS = 0, 2
_MAX_SHARED_KEYS = 64
# Before 3.11, CPython sets no limit.
_MAX_OLD_SHARED_KEYS = 2**13


def common(batch: ObjectBatch) -> None:
    """What the type alone tells: the fixed part, and the attributes."""
    layout, flags = batch.heap.layout, batch.of_type("flags")
    sizes, words = batch.of_type("prefix_size") + batch.of_type("basic_size"), batch.of_type("body_words")
    if len(types := batch.where(is_type := batch.of_type("family") == Family.TYPE)):
        static = np.flatnonzero(is_type)[types.word(layout.type_flags) & HEAP_TYPE == 0]
        sizes[static] = layout.type_static_size
        words[static] = (layout.type_static_size - layout.object_head) // 8
    batch.add_bytes(sizes)
    batch.refer(batch.addresses + layout.object_head, words, batch.of_type("body"))
    if layout.object_dict and len(managed := batch.where(flags & MANAGED_DICT != 0)):
        _managed_attributes(managed, layout.object_dict)
    # Up to 3.11, a subclass of a type with items keeps its dict after them.
    if len(late := batch.where((batch.of_type("dict_offset") < 0) & (flags & MANAGED_DICT == 0))):
        counts: Ints = np.abs(late.word(layout.object_size))
        size = late.of_type("basic_size") + counts * late.of_type("item_size")
        late.refer_at((size + 7 & ~7) + late.of_type("dict_offset"), INSTANCE_DICT)


def _managed_attributes(batch: ObjectBatch, dict_offset: int) -> None:
    """An instance has either a dict or only an array of values, whose names its class keeps."""
    layout, space = batch.heap.layout, batch.heap.space
    found = batch.word(dict_offset)
    batch.where((found != 0) & (found & 1 == 0)).refer_at(dict_offset, INSTANCE_DICT)
    if layout.minor >= 13:
        batch = batch.where(batch.of_type("flags") & INLINE_VALUES != 0)
        values = batch.addresses + batch.of_type("basic_size")
    else:
        values = batch.word(dict_offset - 8) if layout.minor == 11 else (found + 1) * (found & 1)
        batch, values = batch.where(values != 0), values[values != 0]
    if not len(batch):
        return
    keys = space.words(batch.of_type("address") + layout.type_shared_keys)
    template, count, capacity = _shared_keys(batch.heap, keys)
    if layout.minor >= 13:
        # Four bytes: the capacity, the size, whether it is embedded, and whether it is still in use.
        header = space.words(values)
        capacity = header & 0xFF
        count = np.minimum(count, capacity) * (header >> 24 & 0xFF != 0)
    batch.add_bytes(_values_size(layout.minor, capacity))
    batch.refer(values + layout.values_items, count, template)


def _values_size(minor: int, capacity: Ints) -> Ints:
    """With a byte for each value's place in the order of insertion, from 3.11 on."""
    if minor < 11:
        return 8 * capacity
    return 8 * capacity + (8 + (capacity + 7 & ~7) if minor >= 13 else capacity + 2 + 7 & ~7)


def _shared_keys(heap: Heap, addresses: Ints) -> Ints:
    """Three rows: the template of the values, how many keys there are, and how many there can be."""
    layout, space = heap.layout, heap.space

    def describe(address: int) -> tuple[int, ...]:
        header = space.read(address, layout.keys_indices)
        count, spare = word_in(header, layout.keys_count), word_in(header, layout.keys_usable)
        is_split = layout.keys_size or header[layout.keys_kind] == _SPLIT_KEYS
        if not is_split or count + spare > (_MAX_OLD_SHARED_KEYS if layout.keys_size else _MAX_SHARED_KEYS):
            return heap.labels.guesses, 0, 0
        if (key := ("keys", address, count)) not in heap.cache:
            start, width = entries_of(layout, header)
            entries = np.frombuffer(space.read(address + min(start, 2**16), 8 * width * count), np.int64)
            names = space.slots(entries[width - 2 :: width])
            heap.cache[key] = (heap.labels.template([name or UNNAMED for name in names.tolist()]),)
        return *heap.cache[key], count, count + spare

    return look_up(describe, addresses).T


def _other(batch: ObjectBatch) -> None:
    batch = batch.where(batch.of_type("item_size") > 0)
    start, item_size = batch.of_type("basic_size"), batch.of_type("item_size")
    counts = batch.add_items(start, batch.word(batch.heap.layout.object_size), item_size)
    # Such as the nodes of a context's map.
    batch.refer(batch.addresses + start, counts * (item_size == 8), batch.heap.labels.guesses)


def _sized(batch: ObjectBatch) -> None:
    counts = batch.word(batch.heap.layout.object_size)
    batch.add_items(batch.of_type("basic_size"), counts, batch.of_type("item_size"))


def _int(batch: ObjectBatch) -> None:
    layout = batch.heap.layout
    tag = batch.word(layout.object_size)
    batch.add_items(layout.int_digits, np.maximum(np.abs(tag) >> layout.int_count_shift, 1), 4)


def _str(batch: ObjectBatch) -> None:
    layout = batch.heap.layout
    state, counts = batch.word(layout.str_state), batch.word(layout.str_length) + 1
    width, is_ascii = state >> layout.str_kind_bit & 7, state >> layout.str_ascii_bit & 1 != 0
    is_compact = state >> layout.str_compact_bit & 1 != 0
    header = np.where(is_ascii, layout.str_ascii_data, layout.str_compact_data)
    batch.add_bytes((header - batch.of_type("basic_size")) * is_compact)
    batch.add_items(header, counts * is_compact, width)
    if len(apart := batch.where(~is_compact)):
        apart.add_buffer(apart.word(layout.str_compact_data), counts[~is_compact], width[~is_compact])
    # A copy in UTF-8 is kept once C code has asked for one.
    if len(wide := batch.where(~is_ascii)):
        wide.add_buffer(wide.word(layout.str_utf8_length + 8), wide.word(layout.str_utf8_length) + 1, 1)


def _bytearray(batch: ObjectBatch) -> None:
    layout = batch.heap.layout
    if layout.bytearray_storage is None:
        batch.add_buffer(batch.word(layout.bytearray_data), batch.word(layout.bytearray_allocated), 1)
    else:
        batch.refer_at(layout.bytearray_storage, INTERNAL)


def _tuple(batch: ObjectBatch) -> None:
    layout = batch.heap.layout
    counts = batch.add_items(layout.tuple_items, batch.word(layout.object_size), 8)
    batch.refer(batch.addresses + layout.tuple_items, counts, batch.heap.labels.items)


def _list(batch: ObjectBatch) -> None:
    layout = batch.heap.layout
    items = batch.word(layout.list_items)
    capacity = batch.add_buffer(items, batch.word(layout.list_allocated), 8)
    batch.refer(items, np.minimum(batch.word(layout.object_size), capacity), batch.heap.labels.items)


def _set(batch: ObjectBatch) -> None:
    layout = batch.heap.layout
    table, mask = batch.word(layout.set_table), batch.word(layout.set_mask)
    is_inside = (
        (mask == 7) & (table > batch.addresses) & (table < batch.addresses + batch.of_type("basic_size"))
    )
    counts = batch.add_buffer(table, (mask + 1) * (~is_inside & (mask & mask + 1 == 0)), 16)
    batch.refer(table, 2 * np.where(is_inside, 8, counts), batch.heap.labels.template([ITEM, SKIP]))


def _table_shape(layout: Layout, header: Ints) -> tuple[Ints, Ints, Ints]:
    """From the rows of keys' headers: the places in each hash table, their bytes, and the words in an entry.

    There are no places in a table that was just freed, or that is split.
    """
    if layout.keys_size:
        size = header[:, layout.keys_size // 8]
        size = size * ((size > 0) & (size < 2**40) & (size & size - 1 == 0))
        return size, size * np.select([size < 2**8, size < 2**16], [1, 2], 4), np.full(len(size), 3)
    size_bits, index_bits, kind = (
        header[:, offset // 8] >> 8 * (offset % 8) & 0xFF
        for offset in (layout.keys_size_bits, layout.keys_index_bits, layout.keys_kind)
    )
    fits = (kind < _SPLIT_KEYS) & (size_bits < 40) & (size_bits <= index_bits) & (index_bits <= size_bits + 3)
    return fits * (1 << size_bits * fits), 1 << index_bits * fits, np.where(kind == _GENERAL_KEYS, 3, 2)


def dict_table(batch: ObjectBatch) -> Ints:
    """Returns the number of places in each hash table."""
    heap, layout, labels = batch.heap, batch.heap.layout, batch.heap.labels
    keys, values = batch.word(layout.dict_keys), batch.word(layout.dict_values)
    header = heap.space.rows(keys, layout.keys_indices // 8)
    size, index_bytes, width = _table_shape(layout, header)
    # The keys of every empty dict are one shared object.
    is_own = (header[:, 0] == 1) & (values == 0) & (size > 0)
    size *= is_own
    start, capacity = layout.keys_indices + index_bytes * is_own, size * 2 // 3
    is_own &= batch.add_buffer(keys, (start + 8 * width * capacity) * is_own, 1) > 0
    template = np.where(width == 3, labels.template([SKIP, KEY, VALUE]), labels.template([KEY, VALUE]))
    batch.refer(
        keys + start, width * np.clip(header[:, layout.keys_count // 8], 0, capacity * is_own), template
    )
    if len(split := batch.where(values != 0)):
        template, count, capacity = _shared_keys(heap, keys[values != 0])
        values, is_embedded = values[values != 0], np.zeros(len(split), bool)
        if layout.minor >= 13:
            header = heap.space.words(values)
            capacity, is_embedded = header & 0xFF, header >> 16 & 0xFF != 0
        split.add_bytes(_values_size(layout.minor, capacity) * ~is_embedded)
        split.refer(values + layout.values_items, np.minimum(count, capacity), template)
    return size


DECODERS: dict[int, Decoder] = {
    Family.OTHER: _other,
    Family.INT: _int,
    Family.STR: _str,
    Family.BYTES: _sized,
    Family.BYTEARRAY: _bytearray,
    Family.TUPLE: _tuple,
    Family.LIST: _list,
    Family.DICT: dict_table,
    Family.SET: _set,
    Family.TYPE: _sized,
}
