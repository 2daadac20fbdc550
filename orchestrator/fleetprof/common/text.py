"""Making text safe to show, and formatting numbers, for the terminal and the exports."""

import re

# Control characters, line separators, bidirectional overrides, and what UTF-8 or XML can't carry.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Escapes the characters that could move a cursor, end a line or reorder what is shown."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def well_formed(text: str) -> str:
    """Replaces the lone surrogates that Python uses for undecodable bytes, which JSON can't store."""
    return text.encode("utf-8", "replace").decode()


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith(('s', 'ch')) else 's'}"


def format_bytes(size: float) -> str:
    if abs(size) < 1024:
        return f"{size:.0f} B"
    for unit in ("KiB", "MiB", "GiB", "TiB"):  # noqa: B007
        size /= 1024
        if abs(size) < 1024:
            break
    return f"{size:.1f} {unit}"


def format_value(value: float, unit: str) -> str:
    """A weight in a profile's unit."""
    if unit == "bytes":
        return format_bytes(value)
    if unit == "seconds":
        return f"{value * 1000:.0f} ms" if 0 < abs(value) < 0.1 else f"{value:,.2f} s"
    return f"{value:,.0f}"


def format_share(share: float) -> str:
    return f"{share:.1%}"


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, it keeps the case of the rest."""
    return text[:1].upper() + text[1:]
