"""The one ELF reader: the segments of a 64-bit file, and the exported symbols of a loaded one.

The bytes may come from a hostile process, so every loop and read is bounded, and malformed input raises
ValueError. The attach program imports this module, so it uses only the standard library.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple

# Takes a file offset or a memory address, and a size. Returns fewer bytes if the rest can't be read.
Read = Callable[[int, int], bytes]

PT_LOAD, PT_DYNAMIC, PT_NOTE = 1, 2, 4
# The symbol types of variables and of functions.
STT_OBJECT, STT_FUNC = 1, 2
_PF_X = 1
_DT_NULL, _DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH = 0, 5, 6, 0x6FFFFEF5
_SHN_UNDEF, _SHN_ABS = 0, 0xFFF1
# Real files stay far below these.
_MAX_SEGMENTS = 256
_MAX_DYNAMIC_BYTES = 2**14
_MAX_CHAIN_LENGTH = 256


class ElfSegment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_bytes: int


def _unpack(read: Read, at: int, layout: str) -> tuple[int, ...]:
    size = struct.calcsize(layout)
    data = read(at, size)
    if len(data) != size:
        raise ValueError("the ELF file is truncated")
    return struct.unpack(layout, data)


def segments(read: Read, start: int = 0) -> list[ElfSegment]:
    if read(start, 5) != b"\x7fELF\x02":
        raise ValueError("not a 64-bit ELF file")
    table, size, count = _unpack(read, start + 32, "=Q14xHH")
    if count > _MAX_SEGMENTS:
        raise ValueError("the ELF file has too many segments")
    return [ElfSegment(*_unpack(read, start + table + index * size, "=IIQQ8xQ")) for index in range(count)]


class LoadedFile:
    """An executable or shared library that is mapped at `start` in a process's memory.

    Unlike the file on disk, the memory is still right after a package upgrade, and in every mount namespace.
    """

    def __init__(self, read: Read, start: int) -> None:
        self._read = read
        table = segments(read, start)
        loads = [segment for segment in table if segment.kind == PT_LOAD]
        code = [segment for segment in loads if segment.flags & _PF_X]
        dynamic = [segment for segment in table if segment.kind == PT_DYNAMIC]
        if not code or not dynamic:
            raise ValueError("the ELF file has no code, or is not dynamically linked")
        # What the loader added to each address in the file. It is 0 for a non-PIE executable.
        self._bias = start - (loads[0].address - loads[0].offset)
        self.code_address = self._bias + code[0].address
        entries = read(self._bias + dynamic[0].address, min(dynamic[0].file_bytes, _MAX_DYNAMIC_BYTES))
        self._tables: dict[int, int] = {}
        for tag, address in struct.iter_unpack("=qQ", entries[: len(entries) // 16 * 16]):
            if tag == _DT_NULL:
                break
            # On most architectures glibc's loader has already added the bias. Other loaders don't add it.
            self._tables[tag] = address if address >= start else address + self._bias
        if not {_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH} <= self._tables.keys():
            raise ValueError("the ELF file has no GNU hash table")

    def symbol_address(self, name: str, symbol_type: int) -> int | None:
        """Finds a symbol that this file defines and exports."""
        read, tables, wanted = self._read, self._tables, name.encode() + b"\0"
        bucket_count, first_symbol, bloom_words = _unpack(read, tables[_DT_GNU_HASH], "=III")
        buckets = tables[_DT_GNU_HASH] + 16 + 8 * bloom_words
        (first,) = _unpack(read, buckets + 4 * (_gnu_hash(name) % max(bucket_count, 1)), "=I")
        if not first:
            return None
        for index in range(first, first + _MAX_CHAIN_LENGTH):
            name_at, info, section, value = _unpack(read, tables[_DT_SYMTAB] + 24 * index, "=IBxHQ")
            is_candidate = info & 0xF == symbol_type and section not in (_SHN_UNDEF, _SHN_ABS)
            if is_candidate and read(tables[_DT_STRTAB] + name_at, len(wanted)) == wanted:
                return self._bias + value
            (chain_entry,) = _unpack(read, buckets + 4 * (bucket_count + index - first_symbol), "=I")
            # The lowest bit marks the end of the chain.
            if chain_entry & 1:
                break
        return None


def _gnu_hash(name: str) -> int:
    value = 5381
    for byte in name.encode():
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value
