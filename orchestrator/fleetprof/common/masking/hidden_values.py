"""Tests a selector against what the mask hid. Only the node has that, so only its agent can.

A hidden value matches whole or not at all, so nobody can find it one character at a time.
"""

import glob as globs
from functools import lru_cache
from typing import NamedTuple

from fleetprof.common.globs import has_wildcard, matches
from fleetprof.common.masking.names import SURE_NAME
from fleetprof.common.masking.patterns import compile_pattern

_MARK = compile_pattern(r"(\*\*\*(?:~[0-9a-f]{8})?)")
# In a command, these can't be tested even whole, since a list of common passwords would find some.
_SURE_SECRET = compile_pattern(
    rf"""(?=(?:{SURE_NAME}['"]?\s*+[=:]|(?<!\S)-[\w.-]{{0,200}}{SURE_NAME}\s|(?i:bearer)\s)\s*+"""
    r"""('[^']*+|"[^"]*+|[^\s&;,]{1,200}+)|://(?:[^\s:/@]*+:(\S{1,2000})|([^\s:/@]++))@)"""
)
_MAX_READ_LENGTH = 20_000


class _Hidden(NamedTuple):
    start: int
    end: int
    shown: str


def command_has(raw: str, masked: str, text: str) -> bool:
    searched, spans = _searchable(raw[:_MAX_READ_LENGTH], masked)
    start = searched.find(text)
    while start >= 0:
        if not any(low < edge < high for low, high in spans for edge in (start, start + len(text))):
            return True
        start = searched.find(text, start + 1)
    return False


def label_matches(raw: str, masked: str, glob: str) -> bool:
    if raw == glob or not has_wildcard(glob):
        return raw == glob
    for start, end, shown in _hidden(raw, masked):
        glob = glob.replace(raw[start:end], globs.escape(shown))
    return matches(masked, glob)


@lru_cache(maxsize=256)
def _searchable(raw: str, masked: str) -> tuple[str, list[tuple[int, int]]]:
    """The masked text with the values that may be tested put back, and where they are."""
    if not (hidden := _hidden(raw, masked)):
        return masked, []
    sure = [found.span(found.lastindex or 0) for found in _SURE_SECRET.finditer(raw)]
    text, spans, position = "", [], 0
    for start, end, shown in hidden:
        text += raw[position:start]
        if any(low < end and start < high for low, high in sure):
            text += shown
        else:
            spans.append((len(text), len(text) + end - start))
            text += raw[start:end]
        position = end
    return text + _MARK.split(masked)[-1], spans


def _hidden(raw: str, masked: str) -> list[_Hidden]:
    """Finds the spans that were hidden. Shown text that fits in several places counts as hidden."""
    is_cut = masked.endswith("…") and not raw.endswith("…")
    parts = _MARK.split(masked[:-1].rstrip("*~") if is_cut else masked)
    first, *others = parts[::2]
    if not (others and raw.startswith(first) and (is_cut or raw.endswith(others[-1]))):
        return []
    earliest, position = [], len(first)
    for shown in others:
        if (found := raw.find(shown, position)) < 0:
            return []
        earliest.append(found)
        position = found + len(shown)
    latest = [len(raw)]
    for shown in reversed(others):
        latest.append(raw.rfind(shown, 0, latest[-1]))
    hidden, start, marks = [], len(first), ""
    for index, (shown, early, late) in enumerate(zip(others, earliest, latest[:0:-1], strict=True)):
        marks += parts[2 * index + 1]
        if early == late or index == len(others) - 1:
            hidden.append(_Hidden(start, late, marks))
            start, marks = late + len(shown), ""
        else:
            marks += shown
    return hidden
