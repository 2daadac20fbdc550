"""The answer in plain text."""

from collections.abc import Callable

from fleetprof.formats import wording
from fleetprof.formats.dump import dump_lines
from fleetprof.formats.report import Report
from fleetprof.text import format_share, format_value, printable

_FUNCTIONS_SHOWN = 20

# A section with nothing to say returns no lines.
Section = Callable[[Report], list[str]]


def render(report: Report) -> bytes:
    sections = _DUMP_SECTIONS if report.profile.kind == "stacks" else _PROFILE_SECTIONS
    blocks = ["\n".join(lines) for section in sections if (lines := section(report))]
    return ("\n\n".join(blocks) + "\n").encode()


def _heading(report: Report) -> list[str]:
    summary = report.summary
    return [printable(report.title), *wording.commands(summary.processes), wording.overview(summary)]


def _findings(report: Report) -> list[str]:
    return _list("Findings", [finding.detail for finding in report.summary.findings])


def _warnings(report: Report) -> list[str]:
    return _list("Warnings", [warning.detail for warning in report.summary.warnings])


def _list(title: str, items: list[str]) -> list[str]:
    return [title, *(f"  - {printable(item)}" for item in items)] if items else []


def _top_functions(report: Report) -> list[str]:
    summary = report.summary
    functions = wording.hottest(summary, _FUNCTIONS_SHOWN)
    if not functions:
        return [wording.nothing_captured(summary.kind)]
    lines = [
        "Top functions (* is the application's own code)",
        _row("self", "total", "self size" if summary.unit == "bytes" else "self time", "  function"),
    ]
    for function in functions:
        lines.append(
            _row(
                format_share(function.self_share),
                format_share(function.total_share),
                format_value(function.self_value, summary.unit),
                f"{'*' if function.application else ' '} {wording.short_label(function)}",
            )
        )
        if caller := wording.application_caller(function):
            lines.append(_row("", "", "", f"    called from {wording.short_label(caller)}"))
    return lines


def _row(self_share: str, total_share: str, value: str, name: str) -> str:
    return f"{self_share:>8} {total_share:>7} {value:>11}  {name}"


def _dump(report: Report) -> list[str]:
    return dump_lines(report.summary) or [wording.nothing_captured("stacks")]


def _source(report: Report) -> list[str]:
    return [f"Id: {printable(report.source_id)}"] if report.source_id else []


_PROFILE_SECTIONS: tuple[Section, ...] = (_heading, _findings, _warnings, _top_functions, _source)
_DUMP_SECTIONS: tuple[Section, ...] = (_dump, _findings, _warnings, _source)
