"""A function's value by line, as text."""

from collections.abc import Iterator
from textwrap import dedent

from fleetprof.common.source_paths import short_path
from fleetprof.common.text import format_share, format_value, plural, printable, shorten
from fleetprof.formats.shared import wording
from fleetprof.model.summary import FunctionLines, Summary

# For the function that is shown when none is asked for.
_LINES_SHOWN = 6
# As a share of its heaviest line.
_NOTABLE_SHARE = 0.01
_SOURCE_LENGTH = 100


def listing(summary: Summary, *, requested: bool) -> list[str]:
    functions = [function for function in summary.lines if function.requested == requested]
    return [line for function in functions for line in ("", *_listing(function, summary.unit))][1:]


def _listing(function: FunctionLines, unit: str) -> Iterator[str]:
    shown = function.lines
    if not function.requested:
        heaviest = sorted(shown, key=lambda line: -line.total_value)[:_LINES_SHOWN]
        least = _NOTABLE_SHARE * heaviest[0].total_value
        shown = [line for line in shown if line in heaviest and line.total_value >= least]
    has_source = any(line.source for line in shown)
    # Without source, one line says no more than the function's row in "Your code".
    if len(shown) < 2 and not (function.requested or has_source):
        return
    yield f"Lines of {wording.frame_label(function.function, short_path(function.file), 0)}"
    sources = dedent("\n".join(printable((line.source or "").expandtabs(4)) for line in shown)).split("\n")
    for line, source in zip(shown, sources, strict=True):
        calls = f"-> {printable(line.calls)}" if line.calls else ""
        text = "  ".join(
            filter(None, [source if function.requested else shorten(source, _SOURCE_LENGTH), calls])
        )
        value = format_value(line.total_value, unit)
        yield f"{format_share(line.total_share):>8} {value:>11}  line {line.line:<5} {text}".rstrip()
    if rest := len(function.lines) - len(shown):
        yield f"  and {plural(rest, 'lighter line')}"
    if function.requested and not has_source:
        yield "  Source text needs an agent with --allow-source, and a file that the process's user can read"
        yield "  and that is older than the process."
