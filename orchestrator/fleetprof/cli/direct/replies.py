"""Checks what a probe has sent. Its host may be broken or hostile, so nothing in it is trusted."""

import base64
import zlib
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError

from fleetprof.common.errors import FleetprofError, Problem, ProfilingFailed
from fleetprof.common.source_paths import is_native
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.formats import FORMATS
from fleetprof.model.probe import PROFILE_PART, CaptureReply
from fleetprof.profile.integrity import check_integrity
from fleetprof.profile.model import Profile
from fleetprof.profile.result import PROFILE_JSON
from fleetprof.profile.size_limits import MAX_UNPACKED_BYTES, too_large

Reply = TypeVar("Reply")


@cache
def _adapter(model: Any) -> TypeAdapter[Any]:
    """In a list, since a dataclass by itself takes no configuration."""
    return TypeAdapter(list[model], config=ConfigDict(allow_inf_nan=False, str_max_length=2**27))


def parse(model: type[Reply], reply: Future[bytes], node_id: str) -> Reply:
    """Waits for the reply. Raises the failure of the connection, or of the request."""
    body, shape = reply.result(), cast(Any, model)
    try:
        if body.startswith(b'{"failure":'):
            failure = _adapter(dict[str, Problem]).validate_json(b"[%s]" % body)[0]["failure"]
            raise ProfilingFailed(**vars(failure))
        parsed: Reply = _adapter(shape).validate_json(b"[%s]" % body)[0]
    except ValidationError as error:
        raise _malformed(node_id, error) from None
    return parsed


def result_of(reply: CaptureReply, kind: str, node_id: str) -> tuple[Profile, dict[str, bytes]]:
    """The profile and its attachments."""
    try:
        parts, left = {}, MAX_UNPACKED_BYTES
        for name, text in reply.parts.items():
            if name != PROFILE_PART and not (name in FORMATS and FORMATS[name].attachment):
                raise ValueError("it has an unknown part")
            parts[name] = zlib.decompressobj().decompress(base64.b64decode(text), left + 1)
            if (left := left - len(parts[name])) < 0:
                raise too_large(MAX_UNPACKED_BYTES + 1, MAX_UNPACKED_BYTES, "or more, unpacked")
        profile = PROFILE_JSON.validate_json(parts.pop(PROFILE_PART, b""), by_name=True)
        if profile.kind != kind:
            raise ValueError("it is of another kind")
        check_integrity(profile)
    except (ValueError, zlib.error) as error:
        raise _malformed(node_id, error) from None
    # A probe that was sent to a host has no demangler.
    for index, frame in enumerate(profile.frames):
        if frame.function.startswith(("_Z", "_R")) and is_native(frame.file):
            from fleetprof.profile.frames.symbol_names import readable_name

            profile.frames[index] = frame._replace(function=readable_name(frame.function))
    # A host must not speak for another.
    for process in profile.processes:
        process.node_id = node_id
    return profile, parts


def _malformed(node_id: str, error: Exception) -> FleetprofError:
    reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
    detail = f"The reply from {node_id} can't be used: {shorten(reason, 200).rstrip('.')}."
    return ProfilingFailed(ErrorCode.PROFILER_FAILED, detail)
