"""The answer in GitHub-flavoured Markdown, to paste in a chat or a ticket."""

import html
import re
from collections.abc import Callable

from fleetprof.formats import wording
from fleetprof.formats.dump import dump_lines
from fleetprof.formats.report import Report
from fleetprof.model.summary import TopFunction
from fleetprof.profile.origin import short_path
from fleetprof.text import format_share, format_value, printable

_FUNCTIONS_SHOWN = 10
# An underscore inside a word is never markup, and names are easier to read with it left alone.
_MARKUP = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])")

# A section with nothing to say returns no lines.
Section = Callable[[Report], list[str]]


def render(report: Report) -> bytes:
    sections = _DUMP_SECTIONS if report.profile.kind == "stacks" else _PROFILE_SECTIONS
    blocks = ["\n".join(lines) for section in sections if (lines := section(report))]
    return ("\n\n".join(blocks) + "\n").encode()


def _heading(report: Report) -> list[str]:
    return [f"### {_prose(report.title)}", "", wording.overview(report.summary)]


def _commands(report: Report) -> list[str]:
    return _code_block(wording.commands(report.summary.processes))


def _findings(report: Report) -> list[str]:
    return _list("Findings", [finding.detail for finding in report.summary.findings])


def _warnings(report: Report) -> list[str]:
    return _list("Warnings", [warning.detail for warning in report.summary.warnings])


def _top_functions(report: Report) -> list[str]:
    summary = report.summary
    functions = wording.hottest(summary, _FUNCTIONS_SHOWN)
    if not functions:
        return [wording.nothing_captured(summary.kind)]
    value = "Self size" if summary.unit == "bytes" else "Self time"
    return [
        "**Top functions** (the application's own code in bold)",
        "",
        f"| Self | Total | {value} | Function | Where | Called from |",
        "|--:|--:|--:|---|---|---|",
        *(_function_row(function, summary.unit) for function in functions),
    ]


def _function_row(function: TopFunction, unit: str) -> str:
    name = _code(function.function)
    caller = wording.application_caller(function)
    cells = [
        format_share(function.self_share),
        format_share(function.total_share),
        format_value(function.self_value, unit),
        f"**{name}**" if function.application and name else name,
        _code(wording.location(short_path(function.file), function.line)),
        _code(wording.short_label(caller)) if caller else "",
    ]
    # A pipe ends a cell even inside a code span.
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _dump(report: Report) -> list[str]:
    return _code_block(dump_lines(report.summary)) or [wording.nothing_captured("stacks")]


def _source(report: Report) -> list[str]:
    return [f"Id: {_code(report.source_id)}"] if report.source_id else []


def _list(title: str, items: list[str]) -> list[str]:
    return [f"**{title}**", "", *(f"- {_prose(item)}" for item in items)] if items else []


def _prose(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", html.escape(printable(text).strip(), quote=False))
    return _LIST_MARKER.sub(r"\1\\\2", escaped)


def _code(text: str) -> str:
    if not text:
        return ""
    fence = _fence(text, 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"


def _code_block(lines: list[str]) -> list[str]:
    fence = _fence("\n".join(lines), 3)
    return [fence, *lines, fence] if lines else []


def _fence(text: str, shortest: int) -> str:
    """More backticks than `text` has in a row, so that it can't close its own fence."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


_PROFILE_SECTIONS: tuple[Section, ...] = (_heading, _commands, _findings, _warnings, _top_functions, _source)
_DUMP_SECTIONS: tuple[Section, ...] = (_heading, _findings, _warnings, _dump, _source)
