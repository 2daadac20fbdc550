"""The little of 64-bit ELF that is needed: segments of a file, and exported symbols in a live process."""

import struct
from collections.abc import Callable
from typing import NamedTuple

# Gives so many bytes from an offset in a file, or from an address in a process.
Read = Callable[[int, int], bytes]

PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH = 5, 6, 0x6FFFFEF5
_STT_FUNC = 2
_LONGEST_CHAIN = 4096


class Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    file_bytes: int


def _unpack(read: Read, at: int, layout: str) -> tuple[int, ...]:
    size = struct.calcsize(layout)
    data = read(at, size)
    if len(data) != size:
        raise ValueError("the ELF file is cut short")
    return struct.unpack(layout, data)


def segments(read: Read, start: int = 0) -> list[Segment]:
    if read(start, 5) != b"\x7fELF\x02":
        raise ValueError("not a 64-bit ELF file")
    table, size, count = _unpack(read, start + 32, "=Q14xHH")
    return [Segment(*_unpack(read, start + table + index * size, "=I4xQQ8xQ")) for index in range(count)]


def function_address(read: Read, start: int, name: str) -> int | None:
    """Looks in the object that is mapped at `start`.

    Memory, unlike the file, is still right after a package upgrade, and is the same from every namespace.
    """
    found = {segment.kind: segment for segment in reversed(segments(read, start))}
    if PT_LOAD not in found or _PT_DYNAMIC not in found:
        return None
    bias = start - (found[PT_LOAD].address - found[PT_LOAD].offset)
    dynamic = read(bias + found[_PT_DYNAMIC].address, min(found[_PT_DYNAMIC].file_bytes, 2**16) // 16 * 16)
    # glibc's loader adds the bias to these entries on most architectures; other loaders don't.
    tables = {tag: at if at >= start else at + bias for tag, at in struct.iter_unpack("=qQ", dynamic)}
    if not {_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH} <= tables.keys():
        return None

    wanted = name.encode() + b"\0"
    bucket_count, first_symbol, bloom_words = _unpack(read, tables[_DT_GNU_HASH], "=III")
    buckets = tables[_DT_GNU_HASH] + 16 + 8 * bloom_words
    (first,) = _unpack(read, buckets + 4 * (_gnu_hash(name) % max(bucket_count, 1)), "=I")
    for index in range(first, first + _LONGEST_CHAIN) if first else ():
        name_at, info, section, value = _unpack(read, tables[_DT_SYMTAB] + 24 * index, "=IBxHQ")
        if section and info & 0xF == _STT_FUNC and read(tables[_DT_STRTAB] + name_at, len(wanted)) == wanted:
            return bias + value
        (link,) = _unpack(read, buckets + 4 * (bucket_count + index - first_symbol), "=I")
        if link & 1:
            break
    return None


def _gnu_hash(name: str) -> int:
    value = 5381
    for byte in name.encode():
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value
