"""Reads the attributes of objects that may have been freed. What can't be read is missing, and no error."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

from fleetprof_workers.probe.cpython.code import MAX_NAME_LENGTH, Read
from fleetprof_workers.probe.cpython.memory import BadRead, read
from fleetprof_workers.probe.cpython.objects import Objects

# A PyMemberDef's name, C type and offset, and the C types that are objects.
_MEMBER = struct.Struct("<Qi4xq16x")
_OBJECT_MEMBERS = (6, 16)
_MAX_SLOTS = 64


class Instances:
    """It trusts that no class whose instances it has read is freed while it is in use."""

    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self._bases_of = cache(objects.bases_of)
        self._slots: dict[tuple[int, str], int | None] = {}

    def class_name(self, address: int) -> str:
        """Without its module."""
        with suppress(BadRead):
            return self.objects.type_of(address).name.rpartition(".")[2]
        return ""

    def class_names(self, address: int) -> list[str]:
        """Of its class and that class's bases."""
        with suppress(BadRead):
            return self.names_of_type(self.objects.word(address + self.objects.layout.object_type))
        return []

    def names_of_type(self, type_address: int) -> list[str]:
        with suppress(BadRead):
            return [self.objects.type_at(base).name for base in self._bases_of(type_address)]
        return []

    def get(self, address: int, path: str = "") -> int:
        """Follows attributes such as `_pool.maxsize`. 0 if one is missing, or if the value is None."""
        with suppress(BadRead):
            for name in filter(None, path.split(".")):
                address = address and self._attribute(address, name)
            return address if address and self.objects.type_of(address).name != "NoneType" else 0
        return 0

    def integer(self, address: int, path: str) -> int | None:
        with suppress(BadRead):
            if self.class_name(value := self.get(address, path)) == "int":
                return self.objects.integer(value)
        return None

    def text(self, address: int, path: str) -> str:
        with suppress(BadRead):
            return self.objects.text(self.get(address, path), MAX_NAME_LENGTH).value
        return ""

    def items(self, address: int, limit: int) -> list[int]:
        """Of a list, a tuple or a set, or the values of a dict."""
        with suppress(BadRead):
            if self.class_name(address) == "dict":
                return [value for _, value in self.objects.dict_items(address, limit)]
            return self.objects.items(address, limit)
        return []

    def _attribute(self, address: int, name: str) -> int:
        objects = self.objects
        offset = self.slot_offset(objects.word(address + objects.layout.object_type), name)
        return objects.word(address + offset) if offset else objects.attribute(address, name) or 0

    def slot_offset(self, type_address: int, name: str) -> int | None:
        """Of an attribute that is named in `__slots__`."""
        if (type_address, name) not in self._slots:
            self._slots[type_address, name] = self._find_slot(type_address, name)
        return self._slots[type_address, name]

    def _find_slot(self, type_address: int, name: str) -> int | None:
        objects, wanted = self.objects, name.encode() + b"\0"
        for base in self._bases_of(type_address):
            table = objects.word(base + objects.layout.type_members)
            for offset, name_at in object_members(partial(read, objects.memory), table, _MAX_SLOTS):
                if objects.memory.gather((name_at, len(wanted))) == wanted:
                    return offset
        return None


def object_members(read_bytes: Read, table: int, limit: int) -> Iterator[tuple[int, int]]:
    """From a type's `tp_members`: the offset of each member that holds an object, and where its name is."""
    for index in range(limit if table else 0):
        name_at, c_type, offset = _MEMBER.unpack(read_bytes(table + index * _MEMBER.size, _MEMBER.size))
        if not name_at:
            return
        if c_type in _OBJECT_MEMBERS:
            yield offset, name_at
