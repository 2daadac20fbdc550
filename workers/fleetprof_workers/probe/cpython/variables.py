"""Follows paths such as `scope.route.path` from a frame's variables, in few reads.

It runs while a target's thread is kept off its core. So it remembers where each key's string is, and finds a
key by its address.
"""

from array import array
from functools import cache
from weakref import WeakKeyDictionary

from fleetprof_workers.probe.cpython.code import MAX_NAME_LENGTH, Code, Read
from fleetprof_workers.probe.cpython.instances import Instances
from fleetprof_workers.probe.cpython.memory import read, word_in
from fleetprof_workers.probe.cpython.objects import Objects, entries_of
from fleetprof_workers.probe.cpython.stacks import PAGE, POINTER_MASK
from fleetprof_workers.probe.cpython.values import local_names

# A frame's address and its code.
LiveFrame = tuple[int, Code]
# Bits of tp_flags.
_TUPLE, _BYTES, _STR, _DICT = 1 << 26, 1 << 27, 1 << 28, 1 << 29
# An object's first bytes hold its type, and all of a short string. The same goes for a small dict's keys.
_OBJECT_BYTES, _KEYS_BYTES = 192, 1024
_MAX_ENTRIES, _MAX_REMEMBERED = 512, 4096


@cache
def _steps_of(paths: str) -> list[list[str]]:
    return [path.split(".") for path in paths.split()]


class Variables:
    """A step is an attribute, a dict's key or a tuple's index. Call `forget` when the target has run."""

    def __init__(self, objects: Objects) -> None:
        self.objects, self.instances, self._layout = objects, Instances(objects), objects.layout
        self._names: WeakKeyDictionary[Code, list[str]] = WeakKeyDictionary()
        self._interned: dict[str, int] = {}
        self._absent: set[tuple[str, int]] = set()
        # The keys that a class's instances share only grow, so each keeps its index.
        self._shared_indexes: dict[tuple[int, str], int] = {}
        # Of the present moment, by address: an object's first bytes, and a table's keys and values.
        self._heads: dict[int, bytes] = {}
        self._tables: dict[int, tuple[array[int], array[int]]] = {}

    def forget(self) -> None:
        self._heads, self._tables = {}, {}

    def find(self, frame: LiveFrame, read_frame: Read, paths: str, *types: str) -> int:
        """The value of the first of the paths that has one, of one of the types if any are given. Else 0."""
        for local, *steps in _steps_of(paths):
            value = self._local(frame, read_frame, local)
            for step in steps:
                value = value and self.step(value, step)
            if value and (name := self.type_name(value)) != "NoneType" and (not types or name in types):
                return value
        return 0

    def text(self, frame: LiveFrame, read_frame: Read, paths: str, limit: int = MAX_NAME_LENGTH) -> str:
        return self.text_at(self.find(frame, read_frame, paths, "str", "bytes"), limit) if paths else ""

    def integer(self, frame: LiveFrame, read_frame: Read, paths: str) -> int:
        return (address := self.find(frame, read_frame, paths, "int")) and (
            self.objects.integer(address) or 0
        )

    def head(self, address: int) -> bytes:
        if (data := self._heads.get(address)) is None:
            size = max(min(_OBJECT_BYTES, PAGE - address % PAGE), self._layout.str_ascii_data)
            data = self._heads[address] = read(self.objects.memory, address, size)
        return data

    def type_name(self, address: int) -> str:
        return self.objects.type_at(word_in(self.head(address), self._layout.object_type)).name

    def text_at(self, address: int, limit: int = MAX_NAME_LENGTH) -> str:
        """Of a str or of bytes. Empty for anything else."""
        if not address:
            return ""
        layout, data = self._layout, self.head(address)
        flags = self.objects.type_at(word_in(data, layout.object_type)).flags
        if flags & _BYTES:
            return self.objects.bytes_at(address, limit).decode(errors="replace")
        if not flags & _STR:
            return ""
        end, state = (
            layout.str_ascii_data + word_in(data, layout.str_length),
            word_in(data, layout.str_state, 4),
        )
        if end <= len(data) and state >> layout.str_ascii_bit & state >> layout.str_compact_bit & 1:
            return data[layout.str_ascii_data : end].decode("latin-1")
        return self.objects.text(address, limit).value

    def names_in(self, code: Code) -> list[str]:
        if code not in self._names:
            self._names[code] = local_names(self.objects, code)
        return self._names[code]

    def slot_of(self, frame: LiveFrame, name: str) -> int:
        """The address of a local variable, or 0."""
        names = self.names_in(frame[1])
        return frame[0] + self._layout.frame_locals + 8 * names.index(name) if name in names else 0

    def _local(self, frame: LiveFrame, read_frame: Read, name: str) -> int:
        if not (slot := self.slot_of(frame, name)):
            return 0
        value = word_in(read_frame(slot, 8), 0) & POINTER_MASK
        if value and self.type_name(value) == "cell":
            return word_in(self.head(value), self._layout.cell_value)
        return value

    def step(self, address: int, name: str) -> int:
        objects, layout, data = self.objects, self._layout, self.head(address)
        type_address = word_in(data, layout.object_type)
        flags = objects.type_at(type_address).flags
        if name.isdigit():
            is_there = flags & _TUPLE and int(name) < word_in(data, layout.object_size)
            return objects.word(address + layout.tuple_items + 8 * int(name)) if is_there else 0
        # A dict's subclass may have slots too.
        if offset := self.instances.slot_offset(type_address, name):
            return objects.word(address + offset)
        if flags & _DICT and len(data) >= layout.dict_values + 8:
            keys, values = word_in(data, layout.dict_keys), word_in(data, layout.dict_values)
        elif flags & _DICT:
            keys, values = objects.dict_table(address)
        else:
            keys, values = objects.attribute_table(address, type_address)
        return keys and self._value(keys, values, name)

    def _value(self, keys: int, values: int, name: str) -> int:
        index = self._shared_indexes.get((keys, name)) if values else None
        if index is None:
            table = self._table(keys)
            if (index := self._index(table[0], name)) is None:
                return 0
            if not values:
                return table[1][index]
            if len(self._shared_indexes) < _MAX_REMEMBERED:
                self._shared_indexes[keys, name] = index
        return self.objects.word(values + self._layout.values_items + 8 * index)

    def _table(self, keys: int) -> "tuple[array[int], array[int]]":
        if keys not in self._tables:
            layout, memory = self._layout, self.objects.memory
            data = read(memory, keys, max(min(_KEYS_BYTES, PAGE - keys % PAGE), layout.keys_indices))
            start, width = entries_of(layout, data)
            end = start + 8 * width * min(word_in(data, layout.keys_count), _MAX_ENTRIES)
            if end > len(data):
                data += read(memory, keys + len(data), end - len(data))
            entries = array("Q", data[start:end])
            self._tables[keys] = entries[width - 2 :: width], entries[width - 1 :: width]
        return self._tables[keys]

    def _index(self, keys: "array[int]", name: str) -> int | None:
        if (known := self._interned.get(name)) and known in keys:
            return keys.index(known)
        absence = name, hash(keys.tobytes())
        if absence in self._absent:
            return None
        if not (key := self.objects.find(((key, key) for key in keys if key), name)):
            if len(self._absent) > _MAX_REMEMBERED:
                self._absent.clear()
            self._absent.add(absence)
            return None
        # Any other string may be freed with its dict, and its address used again.
        if word_in(self.head(key), self._layout.str_state, 4) >> self._layout.str_interned_bit & 3:
            self._interned[name] = key
        return keys.index(key)
