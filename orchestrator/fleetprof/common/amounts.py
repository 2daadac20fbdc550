"""Durations, sizes and shares as people write them, in flags, rules files and requests."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress

from fleetprof.common.text import shorten

SECONDS_PER_UNIT = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
# As in Kubernetes: 1M and 1MB are 10**6 bytes, and 1Mi and 1MiB are 2**20.
BYTES_PER_UNIT = {"b": 1} | {
    f"{letter}{suffix}": base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_TERM = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z%]*)\s*")
# Short enough that no number overflows a float.
_MAX_LENGTH = 200


def _parse(value: object, units: Mapping[str, float], expected: str, *, add_terms: bool = False) -> float:
    """A number with an optional unit. With `add_terms`, several of them; only the last may omit its unit."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = value.strip().lower() if isinstance(value, str) and len(value) <= _MAX_LENGTH else ""
    terms = _TERM.findall(text)
    units_are_known = all(unit in units for _, unit in terms[:-1]) and terms and terms[-1][1] in ("", *units)
    if not units_are_known or _TERM.sub("", text) or (len(terms) > 1 and not add_terms):
        raise ValueError(f"should be {expected}, not {shorten(repr(value), 40)}")
    return round(sum(float(number) * units.get(unit, 1) for number, unit in terms), 9)


def parse_seconds(value: object) -> float:
    """Reads `90`, `500ms`, `30 seconds`, `1h30m` or `1m30`. Raises ValueError for anything else."""
    return _parse(value, SECONDS_PER_UNIT, 'seconds, or a duration like "30s" or "1h30m"', add_terms=True)


def parse_stretch(text: str) -> tuple[float, float]:
    """Reads `4-6` or `1m-1m30` as a start and an end in seconds. Either may be left out, as in `30s-`."""
    start, dash, end = (part.strip() for part in text.partition("-"))
    with suppress(ValueError):
        times = parse_seconds(start or 0), parse_seconds(end or math.inf)
        if dash and times[0] < times[1]:
            return times
    expected = 'START-END, counted from the start of the result, like "4s-6s" or "1m-"'
    raise ValueError(f"should be {expected}, not {shorten(repr(text), 40)}")


def parse_bytes(value: object) -> float:
    size = _parse(value, BYTES_PER_UNIT, 'bytes, or a size like "200MiB"')
    return round(size) if isinstance(value, str) else size


def parse_share(value: object) -> float:
    return _parse(value, {"%": 0.01}, 'a number like 0.9, or a percentage like "90%"')


def format_seconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size or seconds == size:
            return f"{round(seconds / size, 1):g} {unit}"
    if seconds >= 1 or not seconds:
        return f"{round(seconds, 1):g} s"
    return f"{round(seconds * 1000, 0 if seconds >= 0.01 else 2):g} ms"


def format_wait(seconds: float, *, is_exact: bool) -> str:
    """`94 s`, or `at least 2 s`. A lower bound is rounded down."""
    step = 1.0 if seconds >= 10 else 0.1 if seconds >= 1 else 0.01
    return ("" if is_exact else "at least ") + format_seconds(int(seconds / step + 1e-6) * step)


def format_length(seconds: float) -> str:
    """Of a request, to two digits: `260 ms`, or `1.4 s`."""
    rounded = float(f"{seconds:.2g}")
    return f"{rounded * 1000:.0f} ms" if rounded < 1 else f"{rounded:g} s"
