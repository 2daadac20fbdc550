"""The sentences and tables of a heap census, for the formats to lay out."""

from typing import NamedTuple

from fleetprof.common.text import format_bytes, plural, printable
from fleetprof.model.summary import Summary
from fleetprof.profile.summary.heap import describe_holder

_NOTABLE_SHARE = 0.005


class Row(NamedTuple):
    share: float
    bytes: float
    name: str
    note: str = ""
    file: str = ""


def overview(summary: Summary) -> str:
    """The size of the heap, and how much of RSS that is."""
    size, took = format_bytes(summary.total), f"Read in {summary.quality.elapsed:.1f} s, without a pause."
    words = f"{size} in {plural(summary.samples, 'object')}"
    if use := summary.heap:
        if use.untouched_bytes >= 0.1 * use.bytes > 0:
            words += f" ({format_bytes(use.untouched_bytes)} of it not resident)"
        share = use.explained_bytes / max(use.rss_bytes, 1)
        words += f", which explains {share:.0%} of an RSS of {format_bytes(use.rss_bytes)}"
    return f"{words}. {took}" + " The census is partial." * summary.quality.partial


def holders(summary: Summary, limit: int) -> list[Row]:
    rows = [Row(h.share, h.bytes, h.path, printable(describe_holder(h)), h.file) for h in summary.holders]
    return _notable(rows, limit)


def types(summary: Summary, limit: int) -> list[Row]:
    whole = summary.total or 1
    rows = [Row(t.bytes / whole, t.bytes, t.name, plural(t.count, "object")) for t in summary.types[:limit]]
    return _notable(rows, limit)


def tables(summary: Summary, limit: int) -> dict[str, list[Row]]:
    """By title. A census that is narrowed to one path shows the paths under it."""
    if summary.heap:
        return {"Holders": holders(summary, limit), "Types": types(summary, limit)}
    rows = [Row(t.self_share, t.self_value, t.function, "", t.file) for t in summary.top if t.self_value]
    return {"Paths, by their own bytes": _notable(rows, 2 * limit)}


def _notable(rows: list[Row], limit: int) -> list[Row]:
    return rows[:1] + [row for row in rows[1:limit] if row.share >= _NOTABLE_SHARE]
