"""Reads strings, tuples, dicts and attributes."""

from array import array
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from fleetprof_workers.probe.cpython.layout import Layout
from fleetprof_workers.probe.cpython.memory import BadRead, Memory, read, read_word, word_in

# Bits of tp_flags.
INLINE_VALUES, MANAGED_DICT = 1 << 2, 1 << 4
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_MAX_DICT_ENTRIES = 100_000
_MAX_TYPES, _MAX_BASES = 4096, 32
TYPE_NAME_BYTES = 100
_KEYS_PER_READ = 256
_ITEMS_PER_READ = 2**16


class Type(NamedTuple):
    name: str
    flags: int
    basic_size: int
    dict_offset: int


class Text(NamedTuple):
    value: str
    # The address and size of the characters that were read, and those bytes.
    region: tuple[int, int]
    raw: bytes


class Objects:
    def __init__(self, memory: Memory, layout: Layout) -> None:
        self.memory, self.layout = memory, layout
        self._types: dict[int, Type] = {}

    def word(self, address: int) -> int:
        return read_word(self.memory, address)

    def words(self, address: int, count: int) -> "array[int]":
        return array("Q", read(self.memory, address, 8 * count) if count else b"")

    def type_of(self, address: int) -> Type:
        return self.type_at(self.word(address + self.layout.object_type))

    def type_at(self, address: int) -> Type:
        if found := self._types.get(address):
            return found
        layout = self.layout
        offsets = (layout.type_name, layout.type_flags, layout.type_basic_size, layout.type_dict_offset)
        header = read(self.memory, address, max(offsets) + 8)
        name, *numbers = (word_in(header, offset) for offset in offsets)
        # The name may end just before an unmapped page.
        text = self.memory.gather((name, TYPE_NAME_BYTES)) or read(
            self.memory, name, min(TYPE_NAME_BYTES, 4096 - name % 4096)
        )
        found = Type(text.partition(b"\0")[0].decode(errors="replace"), *numbers)
        if len(self._types) < _MAX_TYPES:
            self._types[address] = found
        return found

    def bases_of(self, type_address: int) -> list[int]:
        """Its `__mro__`, which starts with itself."""
        return list(self.tuple_items(self.word(type_address + self.layout.type_mro), _MAX_BASES))

    def header(self, address: int, size: int, type_name: str) -> bytes:
        header = read(self.memory, address, size)
        if self.type_at(word_in(header, self.layout.object_type)).name != type_name:
            raise BadRead(f"there is no {type_name} at {address:#x}")
        return header

    def text(self, address: int, limit: int) -> Text:
        """A str, or an instance of a subclass. One of more than `limit` characters is shortened."""
        layout = self.layout
        header = read(self.memory, address, max(layout.str_length + 8, layout.str_state + 4, 32))
        state, length = word_in(header, layout.str_state, 4), word_in(header, layout.str_length)
        width = state >> layout.str_kind_bit & 7
        if not self.type_at(word_in(header, layout.object_type)).flags >> 28 & 1 or width not in _ENCODINGS:
            raise BadRead(f"there is no str at {address:#x}")
        if not state >> layout.str_compact_bit & 1:
            start = self.word(address + layout.str_compact_data)
        else:
            is_ascii = state >> layout.str_ascii_bit & 1
            start = address + (layout.str_ascii_data if is_ascii else layout.str_compact_data)
        # With its final NUL, so that equal bytes mean an equal length too.
        size = (min(length, limit) + 1) * width
        raw = read(self.memory, start, size)
        value = raw[:-width].decode(_ENCODINGS[width], errors="replace")
        return Text(value[: limit - 1] + "…" if length > limit else value, (start, size), raw)

    def bytes_at(self, address: int, limit: int) -> bytes:
        """At most the first `limit` bytes."""
        layout = self.layout
        size = word_in(self.header(address, layout.object_size + 8, "bytes"), layout.object_size)
        return read(self.memory, address + layout.bytes_data, min(size, limit)) if size else b""

    def tuple_items(self, address: int, limit: int) -> "array[int]":
        size = word_in(self.header(address, self.layout.object_size + 8, "tuple"), self.layout.object_size)
        return self.words(address + self.layout.tuple_items, min(size, limit))

    def integer(self, address: int) -> int | None:
        """None if it has more than 120 bits."""
        layout = self.layout
        tag = int.from_bytes(read(self.memory, address + layout.object_size, 8), "little", signed=True)
        shift = layout.int_count_shift
        count, negative = (tag >> shift, tag & 3 == 2) if shift else (abs(tag), tag < 0)
        if not 0 <= count <= 4:
            return None
        digits = array("I", read(self.memory, address + layout.int_digits, 4 * count) if count else b"")
        value = sum(digit << 30 * position for position, digit in enumerate(digits))
        return -value if negative else value

    def dict_items(self, address: int, limit: int = _MAX_DICT_ENTRIES) -> Iterator[tuple[int, int]]:
        """The addresses of each key and value, from the first `limit` entries."""
        return self._entries(*self.dict_table(address), limit)

    def dict_table(self, address: int) -> tuple[int, int]:
        """The addresses of a dict's keys, and of its values if it keeps those apart."""
        layout = self.layout
        header = read(self.memory, address, max(layout.dict_keys, layout.dict_values) + 8)
        if not self.type_at(word_in(header, layout.object_type)).flags >> 29 & 1:
            raise BadRead(f"there is no dict at {address:#x}")
        return word_in(header, layout.dict_keys), word_in(header, layout.dict_values)

    def _entries(self, keys: int, split_values: int, limit: int) -> Iterator[tuple[int, int]]:
        layout = self.layout
        header = read(self.memory, keys, layout.keys_indices)
        count = min(word_in(header, layout.keys_count), limit)
        start, width = entries_of(layout, header)
        entries = self.words(keys + start, width * count)
        values = entries[width - 1 :: width]
        if split_values:
            values = self.words(split_values + layout.values_items, count)
        return (pair for pair in zip(entries[width - 2 :: width], values, strict=True) if pair[0] and pair[1])

    def attributes(self, address: int) -> Iterator[tuple[int, int]]:
        """The items of an object's `__dict__`, whether or not that dict has been created."""
        keys, values = self.attribute_table(address, self.word(address + self.layout.object_type))
        return self._entries(keys, values, _MAX_DICT_ENTRIES) if keys else iter(())

    def attribute_table(self, address: int, type_address: int) -> tuple[int, int]:
        """As `dict_table`. The keys are 0 if the object has no attributes."""
        layout, kind = self.layout, self.type_at(type_address)
        if layout.object_dict is None or not kind.flags & MANAGED_DICT:
            found = self.word(address + kind.dict_offset) if kind.dict_offset else 0
            return self.dict_table(found) if found else (0, 0)
        found = self.word(address + layout.object_dict)
        if found and not found & 1:
            return self.dict_table(found)
        if layout.minor == 11:
            values = self.word(address + layout.object_dict - 8)
        elif layout.minor == 12:
            values = found and found + 1
        else:
            values = address + kind.basic_size if kind.flags & INLINE_VALUES else 0
        return (self.word(type_address + layout.type_shared_keys), values) if values else (0, 0)

    def attribute(self, address: int, name: str) -> int | None:
        return self.find(self.attributes(address), name)

    def items(self, address: int, limit: int) -> list[int]:
        """At most `limit` items of a list, a tuple or a set."""
        layout, name = self.layout, self.type_of(address).name
        if name == "set":
            table, size = self.word(address + layout.set_table), self.word(address + layout.set_mask) + 1
            # An entry is a key and its hash. The hash of a deleted one is -1.
            found: list[int] = []
            for start in range(0, min(size, 8 * limit), _ITEMS_PER_READ):
                words = self.words(table + 16 * start, 2 * min(size - start, _ITEMS_PER_READ))
                found += [k for k, h in zip(words[::2], words[1::2], strict=True) if k and h != 2**64 - 1]
            return found[:limit]
        if name != "list":
            return list(self.tuple_items(address, limit))
        count = min(self.word(address + layout.object_size), limit)
        return list(self.words(self.word(address + layout.list_items), count))

    def find(self, items: Iterator[tuple[int, int]], name: str) -> int | None:
        """The value whose key is `name`. Lengths are read in bulk, since few keys have the right one."""
        while batch := list(islice(items, _KEYS_PER_READ)):
            regions = [number for key, _ in batch for number in (key + self.layout.str_length, 8)]
            if (lengths := self.memory.gather(regions)) is None:
                raise BadRead("a dict's keys can't be read")
            for length, (key, value) in zip(array("Q", lengths), batch, strict=True):
                may_match = length == len(name) and self.type_of(key).name == "str"
                if may_match and self.text(key, length).value == name:
                    return value
        return None


def entries_of(layout: Layout, header: bytes) -> tuple[int, int]:
    """From the header of a dict's keys: the offset of its entries, and the words in each."""
    if layout.keys_size:
        size = word_in(header, layout.keys_size)
        return layout.keys_indices + size * (1 if size < 2**8 else 2 if size < 2**16 else 4), 3
    # An entry starts with a hash only if some keys are not strings.
    return layout.keys_indices + (1 << header[layout.keys_index_bits]), 2 if header[layout.keys_kind] else 3
