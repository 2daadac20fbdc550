"""A result as it is sent and stored: a profile and named attachments, each compressed separately.

Layout: the magic, one byte of format version, a four-byte length, a JSON index of `[name, size]` pairs,
then the zstd frames in that order.
"""

import json
import struct
from collections.abc import Mapping

import zstandard
from pydantic import ValidationError

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import format_bytes
from fleetprof.model.codes import ErrorCode
from fleetprof.profile.meaning.trails import complete_earlier_exits
from fleetprof.profile.model import Profile

# Format 2 added the kind `heap`. Format 1 is read in the same way.
FORMAT_VERSION = 2
MAX_RESULT_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 512 * 2**20

_MAGIC = b"FPRF"
_HEADER = struct.Struct(">4sBI")
_PROFILE = "profile"


def pack(
    profile: Profile,
    attachments: Mapping[str, bytes] | None = None,
    *,
    max_bytes: int = MAX_RESULT_BYTES,
    max_unpacked_bytes: int = MAX_UNPACKED_BYTES,
) -> bytes:
    parts = {_PROFILE: profile.model_dump_json().encode(), **(attachments or {})}
    if (size := sum(map(len, parts.values()))) > max_unpacked_bytes:
        raise too_large(size, max_unpacked_bytes, "unpacked")
    # Without a checksum, a damaged byte can unpack to a valid profile with other numbers.
    compressor = zstandard.ZstdCompressor(write_checksum=True)
    compressed = {name: compressor.compress(part) for name, part in parts.items()}
    index = json.dumps([[name, len(part)] for name, part in compressed.items()]).encode()
    packed = b"".join([_HEADER.pack(_MAGIC, FORMAT_VERSION, len(index)), index, *compressed.values()])
    if len(packed) > max_bytes:
        raise too_large(len(packed), max_bytes, "compressed")
    return packed


def too_large(size: int, limit: int, form: str) -> FleetprofError:
    return FleetprofError(
        ErrorCode.RESULT_TOO_LARGE,
        f"The result is {format_bytes(size)} {form}; the limit is {format_bytes(limit)}.",
        "Ask for a shorter duration or a lower rate.",
    )


class Result:
    """Reads a packed result, unpacking only the parts that are asked for."""

    def __init__(self, packed: bytes, *, max_unpacked_bytes: int = MAX_UNPACKED_BYTES) -> None:
        self._max_unpacked_bytes = max_unpacked_bytes
        self._parts: dict[str, memoryview] = {}
        try:
            magic, version, index_size = _HEADER.unpack_from(packed)
            if magic != _MAGIC:
                raise ValueError("wrong magic number")
            if version > FORMAT_VERSION:
                raise newer_format("result", version, FORMAT_VERSION)
            offset = _HEADER.size + index_size
            for name, size in json.loads(packed[_HEADER.size : offset]):
                self._parts[name] = memoryview(packed)[offset : offset + size]
                offset += size
        except (struct.error, ValueError, TypeError) as error:
            raise _damaged(error) from error

    def profile(self) -> Profile:
        try:
            profile = Profile.model_validate_json(self.attachment(_PROFILE) or b"")
        except ValidationError as error:
            raise _damaged(error.errors()[0]["msg"]) from error
        complete_earlier_exits(profile)
        return profile

    def attachment(self, name: str) -> bytes | None:
        part = self._parts.get(name)
        if part is None:
            return None
        try:
            # The decompressor allocates the size in the frame's header, so check that size first.
            if zstandard.frame_content_size(part) > self._max_unpacked_bytes:
                raise _damaged(f"it unpacks to more than {format_bytes(self._max_unpacked_bytes)}")
            return zstandard.decompress(part, max_output_size=self._max_unpacked_bytes)
        except zstandard.ZstdError as error:
            raise _damaged(error) from error


def newer_format(what: str, found: int, known: int) -> FleetprofError:
    return FleetprofError(
        ErrorCode.UNSUPPORTED_DATA,
        f"This {what} has format {found}; this version of fleetprof reads formats up to {known}.",
        "Upgrade fleetprof on this host.",
    )


def _damaged(reason: object) -> FleetprofError:
    return FleetprofError(
        ErrorCode.UNSUPPORTED_DATA, f"The stored result can't be read: {reason}.", "Capture it again."
    )
