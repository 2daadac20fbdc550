"""Durations, sizes and shares as people write them."""

import re
from typing import Annotated

from pydantic import BeforeValidator

from fleetprof.common.text import shorten

_SECONDS = {
    **dict.fromkeys(("ms",), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
# As in Kubernetes: 1M and 1MB are 10**6 bytes, and 1Mi and 1MiB are 2**20.
_BYTES = {"b": 1} | {
    f"{letter}{suffix}": base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_AMOUNT = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*([a-z%]*)\s*")
_LONGEST = 40


def _reader(
    units: dict[str, float] | dict[str, int], example: str, *, most_terms: int = 1
) -> BeforeValidator:
    def read(value: object) -> object:
        if isinstance(value, int | float) and not isinstance(value, bool):
            return value
        text = value.strip().lower() if isinstance(value, str) and len(value) <= _LONGEST else ""
        terms = _AMOUNT.findall(text)
        known = all(unit in units or (not unit and len(terms) == 1) for _, unit in terms)
        if not (known and 0 < len(terms) <= most_terms) or _AMOUNT.sub("", text):
            raise ValueError(f"should be {example}, not {shorten(repr(value), _LONGEST)}")
        total = round(sum(float(number) * units.get(unit, 1) for number, unit in terms), 9)
        return round(total) if units is _BYTES else total

    return BeforeValidator(read)


Seconds = Annotated[float, _reader(_SECONDS, 'seconds, or a duration like "30s" or "1h30m"', most_terms=4)]
Bytes = Annotated[int, _reader(_BYTES, 'bytes, or a size like "200MiB"')]
Share = Annotated[float, _reader({"%": 0.01}, 'a number like 0.9, or a percentage like "90%"')]


def format_seconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size or seconds == size:
            return f"{round(seconds / size, 1):g} {unit}"
    if seconds >= 1 or not seconds:
        return f"{round(seconds, 1):g} s"
    return f"{round(seconds * 1000, 0 if seconds >= 0.01 else 2):g} ms"
