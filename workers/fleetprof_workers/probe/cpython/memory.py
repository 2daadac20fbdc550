"""The interface to a target's memory."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol


class BadRead(Exception):
    """An address is not mapped, or the bytes there are not what they should be."""


class Memory(Protocol):
    def gather(self, regions: Sequence[int]) -> bytes | None:
        """Joins the bytes of regions given as address, size, address, size. None if any can't be read."""

    def prepare(self, regions: Sequence[int]) -> Callable[[], bytes | None]:
        """The same, for regions that are read often."""


def read(memory: Memory, address: int, size: int) -> bytes:
    data = memory.gather((address, size))
    if data is None:
        raise BadRead(f"{size} bytes at {address:#x} can't be read")
    return data


def word_in(data: bytes | bytearray, offset: int, size: int = 8) -> int:
    return int.from_bytes(data[offset : offset + size], "little")


def aligned_offsets(word: bytes, data: bytes, alignment: int) -> Iterator[int]:
    """Where a word is. It first looks at one byte in `alignment`, which is quicker than `find`."""
    lane = next((index for index in (1, 0, 2) if word[index] not in (0, 255)), 3)
    column, index = data[lane::alignment], -1
    while (index := column.find(word[lane], index + 1)) >= 0:
        if data.startswith(word, index * alignment):
            yield index * alignment


def read_word(memory: Memory, address: int) -> int:
    return word_in(read(memory, address, 8), 0)


def read_each(memory: Memory, addresses: Sequence[int], size: int) -> bytes:
    """`size` bytes from each address, joined. Those that can't be read are zeros."""
    regions = [size] * (2 * len(addresses))
    regions[::2] = addresses
    if (data := memory.gather(regions) if addresses else b"") is not None:
        return data
    if not (half := len(addresses) // 2):
        return bytes(size)
    return read_each(memory, addresses[:half], size) + read_each(memory, addresses[half:], size)


def word_of_each(memory: Memory, addresses: Sequence[int], offset: int) -> Sequence[int]:
    """The word at `offset` from each address. It is 0 for a null address, and where it can't be read."""
    words = array("Q", read_each(memory, [address + offset for address in addresses if address], 8))
    if len(words) == len(addresses):
        return words
    found = iter(words)
    return [address and next(found) for address in addresses]
