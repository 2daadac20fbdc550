"""A function's value by line, as text."""

from collections.abc import Iterator
from textwrap import dedent

from fleetprof.common.text import format_share, format_value, printable
from fleetprof.formats.shared import wording
from fleetprof.formats.shared.layout import spaced
from fleetprof.model.summary import FunctionLines, Summary


def listing(summary: Summary) -> list[list[str]]:
    """Leaves out a function with one line and no source, unless it was asked for. Its row says as much."""
    shown = [f for f in summary.lines if f.requested or f.lines[1:] or any(line.source for line in f.lines)]
    return spaced(_listing(each, summary) for each in shown)


def _listing(function: FunctionLines, summary: Summary) -> Iterator[str]:
    # Unlike "Your code", lines count a function's waits for work too.
    own = [
        each.total_value
        for each in summary.application
        if (each.function, each.file) == (function.function, function.file)
    ]
    has_idle = summary.idle_value and sum(line.total_value for line in function.lines) > 1.01 * sum(own)
    title = f"Lines of {wording.frame_label(function.function, function.file, 0)}"
    yield f"{title}, idle time included" if has_idle else title
    sources = dedent("\n".join(printable((line.source or "").expandtabs(4)) for line in function.lines))
    for line, source in zip(function.lines, sources.split("\n"), strict=True):
        text = "  ".join(filter(None, [source, line.calls and f"-> {printable(line.calls)}"]))
        value = format_value(line.total_value, summary.unit)
        share = line.total_share if has_idle else line.total_value / (wording.busy_total(summary) or 1)
        yield f"{format_share(share):>8} {value:>11}  line {line.line:<5} {text}".rstrip()
    if function.requested and function.source_missing:
        yield f"  {printable(function.source_missing)}"
