"""JSON that keeps every name exactly and is still safe to print on a terminal."""

import json
import re

from fleetprof.common.text import printable, well_formed

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]")


def json_bytes(value: object) -> bytes:
    text = well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
    return _BEYOND_ASCII.sub(_escape_if_unprintable, text).encode()


def _escape_if_unprintable(match: re.Match[str]) -> str:
    return match[0] if printable(match[0]) == match[0] else f"\\u{ord(match[0]):04x}"
