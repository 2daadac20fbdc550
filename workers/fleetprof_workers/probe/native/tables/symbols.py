"""A file's build id and function symbols. Malformed input raises ValueError or struct.error.

libdw searches all symbols for each address, which takes milliseconds in a large library. So we index them.
"""

import os
import struct
import sys
from array import array
from bisect import bisect_right
from functools import cached_property
from itertools import compress

from fleetprof_workers.probe.linux import elf

_SHT_SYMTAB, _SHT_DYNSYM = 2, 11
_DT_STRTAB, _DT_SYMTAB = 5, 6
# The tags of the tables that a linker may put after the symbols.
_DT_TABLES = (4, _DT_STRTAB, 7, 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE)
_SECTION, _SYMBOL = struct.Struct("=4xI16xQQI20x"), struct.Struct("=IBxHQQ")
_IS_FUNCTION = bytes(info & 0xF == elf.STT_FUNC for info in range(256))
_BUILD_ID_NOTE = b"\x03\0\0\0GNU\0"
_MAX_TABLE_BYTES, _MAX_NAME_BYTES = 2**27, 2**13
# Other symbols can be at a function's address, or inside it.
_MAX_NEIGHBOURS = 16


class LibraryFile:
    def __init__(self, fd: int, loaded_at: int) -> None:
        self._fd, self._loaded_at = fd, loaded_at
        self._segments = elf.segments(self._read)
        self._loads = [segment for segment in self._segments if segment.kind == elf.PT_LOAD]

    def _read(self, offset: int, size: int) -> bytes:
        if not (0 <= offset < 2**62 and 0 <= size <= _MAX_TABLE_BYTES):
            raise ValueError("a table is too large")
        return os.pread(self._fd, size, offset)

    @property
    def build_id(self) -> bytes:
        for segment in (each for each in self._segments if each.kind == elf.PT_NOTE):
            before, found, after = self._read(segment.offset, segment.file_bytes).partition(_BUILD_ID_NOTE)
            if found:
                return after[: int.from_bytes(before[-4:], sys.byteorder)]
        return b""

    def address_of(self, offset: int) -> int:
        for segment in self._loads:
            if 0 <= offset - segment.offset < segment.file_bytes:
                return segment.address + offset - segment.offset
        raise ValueError("the offset is in no segment")

    def _offset_of(self, address: int) -> int:
        for segment in self._loads:
            if 0 <= address - segment.address < segment.file_bytes:
                return segment.offset + address - segment.address
        raise ValueError("the address is in no segment")

    def symbol_at(self, address: int) -> tuple[str, int] | None:
        """The function that holds it, and its start. Of several names, the one that callers use."""
        table, names_at, starts, order = self._index
        last, found = bisect_right(order, address, key=starts.__getitem__), []
        for index in order[max(last - _MAX_NEIGHBOURS, 0) : last]:
            name_at, _, section, start, size = _SYMBOL.unpack_from(table, index * _SYMBOL.size)
            if section and address < start + size:
                name = self._read(names_at + name_at, _MAX_NAME_BYTES).partition(b"\0")[0]
                found.append((name.decode(errors="replace"), start))
        return min(found, key=lambda each: (-each[1], each[0].startswith("_"), len(each[0])), default=None)

    @cached_property
    def _index(self) -> "tuple[bytes, int, array[int], array[int]]":
        """The symbols, the offset of their names, each one's address, and the functions' order by that."""
        at, size, names_at = self._table_by_sections() or self._exported_table()
        table = self._read(at, size)
        table = table[: len(table) // _SYMBOL.size * _SYMBOL.size]
        starts = array("Q", table)[1::3]
        functions = compress(range(len(starts)), table[4 :: _SYMBOL.size].translate(_IS_FUNCTION))
        return table, names_at, starts, array("I", sorted(functions, key=starts.__getitem__))

    def _table_by_sections(self) -> tuple[int, int, int] | None:
        at, count = struct.unpack("=Q12xH", self._read(40, 22))
        sections = list(_SECTION.iter_unpack(self._read(at, count * _SECTION.size)))
        for wanted in (_SHT_SYMTAB, _SHT_DYNSYM):
            for kind, offset, size, names in sections:
                if kind == wanted and names < len(sections):
                    return offset, size, sections[names][1]
        return None

    def _exported_table(self) -> tuple[int, int, int]:
        """Sections are not loaded into memory. There, the loader may have changed the tables' addresses."""
        tables = {}
        for segment in (each for each in self._segments if each.kind == elf.PT_DYNAMIC):
            for tag, address in struct.iter_unpack("=qQ", self._read(segment.offset, segment.file_bytes)):
                is_moved = address >= self._loaded_at > 0
                tables[tag] = address - self._loaded_at + self.address_of(0) if is_moved else address
        start = tables.get(_DT_SYMTAB, -1)
        end = min(tables[tag] for tag in _DT_TABLES if tables.get(tag, start) > start)
        return self._offset_of(start), end - start, self._offset_of(tables.get(_DT_STRTAB, -1))
