"""A result as it is sent and stored: a profile and named attachments, each compressed separately.

Layout: the magic, one byte of format version, a four-byte length, a JSON index of `[name, size]` pairs,
then the zstd frames in that order.
"""

import json
import re
import struct
from collections.abc import Mapping

import zstandard
from pydantic import TypeAdapter, ValidationError

from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.common.text import format_bytes
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.profile.meaning.trails import complete_earlier_exits
from fleetprof.profile.model import Profile
from fleetprof.profile.size_limits import MAX_RESULT_BYTES, MAX_UNPACKED_BYTES, too_large

# Format 2 added the kind `heap`. Format 1 is read in the same way.
FORMAT_VERSION = 2

_MAGIC = b"FPRF"
_HEADER = struct.Struct(">4sBI")
_PROFILE = "profile"
_LAST_SEEN = re.compile(rb'"last_seen":(null|\{)')

PROFILE_JSON = TypeAdapter(Profile)


def pack(
    profile: Profile,
    attachments: Mapping[str, bytes] | None = None,
    *,
    max_bytes: int = MAX_RESULT_BYTES,
    max_unpacked_bytes: int = MAX_UNPACKED_BYTES,
) -> bytes:
    parts = {_PROFILE: PROFILE_JSON.dump_json(profile, by_alias=True), **(attachments or {})}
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


def pack_to_fit(
    profile: Profile, attachments: Mapping[str, bytes], max_bytes: int, max_unpacked_bytes: int
) -> bytes:
    """To keep the profile, it drops attachments, the largest first, and adds a warning for each."""
    kept = dict(attachments)
    while True:
        try:
            return pack(profile, kept, max_bytes=max_bytes, max_unpacked_bytes=max_unpacked_bytes)
        except FleetprofError as error:
            if not kept:
                raise
            # Compare packed or unpacked sizes, whichever limit was exceeded.
            unpacked = sum(map(len, kept.values())) > max_unpacked_bytes
            sizes = {name: len(part if unpacked else zstandard.compress(part)) for name, part in kept.items()}
            name = max(sizes, key=sizes.__getitem__)
            del kept[name]
            detail = f"The format `{name}` was left out. {error.detail}"
            profile.warnings.append(Notice(code=WarningCode.ATTACHMENT_DROPPED, detail=detail))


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
        text = self.attachment(_PROFILE) or b""
        try:
            profile = PROFILE_JSON.validate_json(text)
        except ValidationError as error:
            raise _damaged(error.errors()[0]["msg"]) from error
        if any(process.exit for process in profile.processes) and not _LAST_SEEN.search(text):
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
