"""The three encodings of a code object's lines."""

from array import array
from collections.abc import Iterator

_NO_LINE = -128
_MAX_INSTRUCTIONS = 2**31


def line_ranges(table_format: int, table: bytes, first_line: int) -> Iterator[tuple[int, int]]:
    """The end and the line of each range of instructions. The line is 0 for a range that has none."""
    return _DECODERS[table_format](table, first_line)


def _pairs(table: bytes) -> Iterator[tuple[int, int]]:
    """A number of bytes of bytecode, and a signed change of line."""
    return zip(table[::2], array("b", table[1::2]), strict=False)


def _lnotab_ranges(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    """Each change of line applies after its bytes. CPython's Objects/lnotab_notes.txt has the details."""
    end = 0
    for size, change in _pairs(table):
        end += size
        yield (end + 1) // 2, line
        line += change
    yield _MAX_INSTRUCTIONS, line


def _linetable_ranges(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    """Each change of line applies to its own bytes."""
    end = 0
    for size, change in _pairs(table):
        end += size
        if change != _NO_LINE:
            line += change
        yield end // 2, 0 if change == _NO_LINE else line


def _location_ranges(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    """CPython's InternalDocs describe the encoding."""
    end = 0
    for position, first in enumerate(table):
        # Only an entry's first byte has its top bit set. The others hold columns, or a change of line.
        if first < 0x80:
            continue
        form = first >> 3 & 15
        if 10 <= form <= 12:
            line += form - 10
        elif form in (13, 14):
            line += _signed_varint(table[position + 1 : position + 7])
        end += (first & 7) + 1
        yield end, 0 if form == 15 else line


def _signed_varint(data: bytes) -> int:
    value = 0
    for position, byte in enumerate(data):
        value |= (byte & 63) << 6 * position
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1


# By `Layout.line_table_format`.
_DECODERS = {8: _lnotab_ranges, 10: _linetable_ranges, 11: _location_ranges}
