"""The buffers of torch's tensors, Arrow's arrays and Pillow's images. One that is shared counts once.

Their structs are C++'s or private, so each value is checked, and an object that doesn't fit gets no buffer.
"""

import struct
from collections.abc import Callable, Iterator

import numpy as np

from fleetprof_workers.probe.cpython.heap.batch import Heap, ObjectBatch
from fleetprof_workers.probe.cpython.heap.shapes import Decoder
from fleetprof_workers.probe.cpython.heap.space import Ints
from fleetprof_workers.probe.cpython.heap.type_table import Family

# In a TensorImpl, and in its StorageImpl.
_STORAGE, _DATA, _DEVICE, _STORAGE_BYTES = 16, 16, 40, 48
_CPU, _MAX_DEVICE_TYPE, _MAX_DEVICE_BYTES = 0, 32, 2**40
# In Arrow's ArrayData, in a Table or a RecordBatch, and in a Buffer.
_BUFFERS, _CHILDREN, _DICTIONARY, _COLUMNS = 40, 64, 88, 32
_BUFFER = struct.Struct("<9x?6xQq16xQ")
_MAX_ARROW_PARTS, _MAX_ARROW_DEPTH = 2**16, 16
_IMAGE = struct.Struct("<32i")


def _is_first(heap: Heap, keys: Ints) -> Ints:
    """1 for each key that no earlier object has had."""
    first = np.zeros(len(keys), np.int64)
    for index, key in enumerate(keys.tolist()):
        first[index] = key not in heap.counted_buffers
        heap.counted_buffers.add(key)
    return first


def _tensor(batch: ObjectBatch) -> None:
    heap, head = batch.heap, batch.heap.layout.object_head
    # Before torch 2.10, a flag comes before the pointer.
    first, words = batch.word(head), heap.space.words
    tensors = np.where(heap.space.slots(first & ~7) * (first & 7 == 0) > 0, first, batch.word(head + 8))
    storages = words(tensors + _STORAGE)
    data, device, size = (words(storages + offset) for offset in (_DATA, _DEVICE, _STORAGE_BYTES))
    device, size = device & 0xFF, size * _is_first(heap, storages) * (storages > 0) * (data > 0)
    batch.add_buffer(data, size * (device == _CPU), 1)
    is_on_device = (device > _CPU) & (device < _MAX_DEVICE_TYPE) & (size > 0) & (size < _MAX_DEVICE_BYTES)
    heap.device_bytes += int(size[is_on_device].sum())


class _Arrow:
    """Each method takes the address of a C++ object, and yields its buffers."""

    def __init__(self, heap: Heap) -> None:
        self._read, self._left = heap.space.read, _MAX_ARROW_PARTS

    def _pointers(self, vector: int) -> tuple[int, ...]:
        """Of a vector of shared pointers."""
        start, end = struct.unpack("<QQ", self._read(vector, 16))
        if not 0 <= (count := (end - start) // 16) <= self._left:
            return ()
        self._left -= count
        return struct.unpack(f"<{2 * count}Q", self._read(start, 16 * count))[::2]

    def _word(self, address: int) -> int:
        return int.from_bytes(self._read(address, 8), "little")

    def buffer(self, address: int) -> Iterator[tuple[int, int]]:
        """A slice keeps all of its parent."""
        for _ in range(_MAX_ARROW_DEPTH if address else 0):
            is_cpu, data, size, parent = _BUFFER.unpack(self._read(address, _BUFFER.size))
            if not (address := parent):
                yield from [(data, size)] if is_cpu and data < 2**56 else ()
                return

    def data(self, address: int, depth: int = _MAX_ARROW_DEPTH) -> Iterator[tuple[int, int]]:
        if address and depth:
            for buffer in self._pointers(address + _BUFFERS):
                yield from self.buffer(buffer)
            for child in (*self._pointers(address + _CHILDREN), self._word(address + _DICTIONARY)):
                yield from self.data(child, depth - 1)

    def array(self, address: int) -> Iterator[tuple[int, int]]:
        return self.data(self._word(address + 8))

    def chunked(self, address: int) -> Iterator[tuple[int, int]]:
        return (buffer for chunk in self._pointers(address) for buffer in self.array(chunk))

    def table(self, address: int) -> Iterator[tuple[int, int]]:
        return (buffer for column in self._pointers(address + _COLUMNS) for buffer in self.chunked(column))

    def record_batch(self, address: int) -> Iterator[tuple[int, int]]:
        return (buffer for column in self._pointers(address + _COLUMNS) for buffer in self.data(column))


def _arrow(walk: Callable[[_Arrow, int], Iterator[tuple[int, int]]]) -> Decoder:
    def decode(batch: ObjectBatch) -> None:
        heap = batch.heap
        fields = np.column_stack([batch.word(heap.layout.object_head + 8 * index) for index in range(6)])
        found = []
        for place, words in zip(batch.places.tolist(), fields.tolist(), strict=True):
            # Its shared pointer is followed by a plain one to the same object.
            address = next((a for a, b in zip(words, words[2:], strict=False) if a == b and 0 < a < 2**56), 0)
            found += [(place, *buffer) for buffer in walk(_Arrow(heap), address)] if address else []
        places, starts, sizes = np.array(found, np.int64).reshape(-1, 3).T
        batch.add_buffers_at(places, starts, sizes * _is_first(heap, starts))

    return decode


def _image(batch: ObjectBatch) -> None:
    """Its width and height come early. The bytes of a pixel and of a row follow the pointers it owns."""
    images = batch.word(batch.heap.layout.object_head).tolist()
    for place, image in zip(batch.places.tolist(), images, strict=True):
        ints = _IMAGE.unpack(batch.heap.space.read(image, _IMAGE.size))
        sizes = (
            ints[row] * ints[width + 1]
            for width in (4, 5)
            for row in range(13, len(ints), 2)
            if ints[row - 1] in (1, 2, 4)
            and ints[row] == ints[row - 1] * ints[width] > 0
            and any(ints[row - 5 : row - 1])
        )
        batch.sizes[place] += size if 0 < (size := next(sizes, 0)) <= batch.heap.space.writable.size else 0


DECODERS: dict[int, Decoder] = {
    Family.TENSOR: _tensor,
    Family.ARROW_ARRAY: _arrow(_Arrow.array),
    Family.ARROW_CHUNKS: _arrow(_Arrow.chunked),
    Family.ARROW_TABLE: _arrow(_Arrow.table),
    Family.ARROW_BATCH: _arrow(_Arrow.record_batch),
    Family.IMAGE: _image,
}
