"""Objects that are decoded together, and what is learned about them."""

from dataclasses import dataclass, field

import numpy as np

from fleetprof_workers.probe.cpython.heap.labels import Labels
from fleetprof_workers.probe.cpython.heap.refcounts import is_referenced
from fleetprof_workers.probe.cpython.heap.space import Flags, Ints, Space
from fleetprof_workers.probe.cpython.heap.type_table import HAS_GC, TypeTable
from fleetprof_workers.probe.cpython.layout import Layout
from fleetprof_workers.probe.cpython.objects import Objects

# The words that are read before each object's address, and in all.
_PREFIX_WORDS, _ROW_WORDS = 4, 16
_LARGE_BYTES = 2**16


@dataclass
class Heap:
    """What all steps of a census share."""

    space: Space
    objects: Objects
    labels: Labels
    types: TypeTable
    # Results of reading single objects, by what was asked and the object's address.
    cache: dict[tuple[object, ...], tuple[int, ...]] = field(default_factory=dict)
    # Rows of a start and an end address. No object starts in these buffers, and they may not all be resident.
    large_buffers: list[Ints] = field(default_factory=list)
    # The slots of the names that code uses.
    code_names: list[Ints] = field(default_factory=list)
    # The addresses of functions' globals.
    namespaces: set[int] = field(default_factory=set)
    # Before 3.11: rows of the addresses of a function's code and of its qualified name.
    function_names: list[Ints] = field(default_factory=list)
    # The buffers that several objects may share, and that have been counted.
    counted_buffers: set[int] = field(default_factory=set)
    # Of tensors on a GPU.
    device_bytes: int = 0

    @property
    def layout(self) -> Layout:
        return self.objects.layout


@dataclass
class ObjectBatch:
    heap: Heap
    addresses: Ints
    rows: Ints
    types: Ints
    # Each object's place in the whole batch, of which this may be a part. The other fields are the whole's.
    places: Ints
    sizes: Ints
    # Each has the holders' places, and the address, number of words and template of a span of references.
    spans: list[Ints]

    @classmethod
    def read(cls, heap: Heap, addresses: Ints) -> tuple["ObjectBatch", Flags]:
        """The live objects at these addresses, and which addresses those are."""
        rows = heap.space.rows(addresses - 8 * _PREFIX_WORDS, _ROW_WORDS)
        live = is_referenced(heap.layout, *rows.T[_PREFIX_WORDS : _PREFIX_WORDS + 3])
        types = heap.types.numbers(np.where(live, rows[:, _PREFIX_WORDS + heap.layout.object_type // 8], 0))
        live = types > 0
        if not live.all():
            addresses, rows, types = addresses[live], rows[live], types[live]
        return cls(heap, addresses, rows, types, np.arange(len(types)), np.zeros_like(types), []), live

    def __len__(self) -> int:
        return len(self.addresses)

    def where(self, chosen: Flags) -> "ObjectBatch":
        if chosen.all():
            return self
        parts = (each[chosen] for each in (self.addresses, self.rows, self.types, self.places))
        addresses, rows, types, places = parts
        return ObjectBatch(self.heap, addresses, rows, types, places, self.sizes, self.spans)

    def of_type(self, column: str) -> Ints:
        return self.heap.types.columns[column][self.types]

    def word(self, offset: int) -> Ints:
        if 0 <= (column := _PREFIX_WORDS + offset // 8) < _ROW_WORDS:
            return self.rows[:, column]
        return self.heap.space.words(self.addresses + offset)

    def byte(self, offset: int) -> Ints:
        return self.word(offset & ~7) >> 8 * (offset & 7) & 0xFF

    def is_tracked(self) -> Flags:
        """By the garbage collector. A static type has no room for that mark."""
        mark = self.byte(11) & 1 if self.heap.layout.free_threaded else self.word(-16)
        is_tracked: Flags = (mark != 0) & (self.of_type("flags") & HAS_GC != 0)
        return is_tracked

    def add_bytes(self, sizes: Ints | int) -> None:
        self.sizes[self.places] += sizes

    def add_items(self, offset: int | Ints, counts: Ints, item_size: int | Ints) -> Ints:
        """Items inside the objects. Returns the counts, with 0 for one that would leave its mapping."""
        starts = self.addresses + offset
        counts = np.where(_fit(counts, item_size, self.heap.space.writable.room(starts)), counts, 0)
        self._add_region(starts, counts * item_size)
        return counts

    def add_buffer(self, starts: Ints, counts: Ints, item_size: int | Ints) -> Ints:
        """Items in an allocation of their own. Returns the counts, with 0 for one that can't be true."""
        writable = self.heap.space.writable
        # One that has grown since the census began can be in a newer mapping.
        counts = np.where(_fit(counts, item_size, 2 * writable.size) & (starts > 0), counts, 0)
        self._add_region(starts, counts * item_size)
        return counts

    def add_buffers_at(self, places: Ints, starts: Ints, sizes: Ints) -> None:
        """For objects that have any number of buffers. `places` has the place of each buffer's object."""
        sizes = np.where(_fit(sizes, 1, 2 * self.heap.space.writable.size) & (starts > 0), sizes, 0)
        np.add.at(self.sizes, places, sizes)
        self._note_large(starts, sizes)

    def _add_region(self, starts: Ints, sizes: Ints) -> None:
        self.add_bytes(sizes)
        self._note_large(starts, sizes)

    def _note_large(self, starts: Ints, sizes: Ints) -> None:
        if (large := (sizes >= _LARGE_BYTES) & (starts < 2**56)).any():
            self.heap.large_buffers.append(np.column_stack([starts[large], starts[large] + sizes[large]]))

    def refer(self, starts: Ints, counts: Ints | int, templates: Ints | int) -> None:
        """Each object refers to the objects in `counts` words from its start address."""
        span = np.empty((4, len(self)), np.int64)
        span[0], span[1], span[2], span[3] = self.places, starts, counts, templates
        self.spans.append(span[:, (span[2] > 0) & (span[1] > 0)])

    def refer_at(self, offset: int | Ints, label: int) -> None:
        self.refer(self.addresses + offset, 1, self.heap.labels.template([label]))


def _fit(counts: Ints, item_size: int | Ints, room: int | Ints) -> Flags:
    return (counts >= 0) & (counts <= room // np.maximum(item_size, 1))
