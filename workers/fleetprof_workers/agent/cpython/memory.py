"""The interface to a target's memory."""

from collections.abc import Callable, Sequence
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


def read_word(memory: Memory, address: int) -> int:
    return word_in(read(memory, address, 8), 0)
