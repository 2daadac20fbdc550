"""As much of the protobuf wire format as writing a pprof file takes. Each function encodes one field."""

from collections.abc import Iterable

_VARINT = 0
_LENGTH_DELIMITED = 2


def varint(value: int) -> bytes:
    # Negative numbers go as 64-bit two's complement.
    value &= 2**64 - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def integer(field: int, value: int) -> bytes:
    return varint(field << 3 | _VARINT) + varint(value)


def delimited(field: int, *parts: bytes) -> bytes:
    """A string, a message made of encoded fields, or a packed list made of varints."""
    payload = b"".join(parts)
    return varint(field << 3 | _LENGTH_DELIMITED) + varint(len(payload)) + payload


def packed(field: int, values: Iterable[int]) -> bytes:
    return delimited(field, *map(varint, values))
