"""The summary in GitHub-flavoured Markdown, to paste in a chat or a ticket."""

from fleetprof.common.source_paths import short_path
from fleetprof.common.text import format_bytes, format_share, format_value
from fleetprof.formats.report import Report
from fleetprof.formats.shared import batch_wording, heap_wording, task_listing, wording
from fleetprof.formats.shared.hang_wording import movement_lines, tree_lines
from fleetprof.formats.shared.line_listing import listing
from fleetprof.formats.shared.markup import bullets, code, code_block, prose, row
from fleetprof.formats.shared.thread_dump import dump_lines
from fleetprof.model.kinds import CENSUS_KINDS, DUMP_KINDS
from fleetprof.model.summary import Summary, TopFunction
from fleetprof.profile.frames.location import call_name

_FUNCTIONS_SHOWN = 10


def render(report: Report) -> bytes:
    summary = report.summary
    is_dump, is_census = summary.kind in DUMP_KINDS, summary.kind in CENSUS_KINDS
    answer = batch_wording.answer(summary)
    answers = [_findings(summary), [] if is_dump else _own_code(summary)]
    command = batch_wording.next_for_outlier(summary)
    return wording.paragraphs(
        [f"### {prose(report.title)}"],
        [f"**{prose(answer)}**" if batch_wording.has_notable_answer(summary) else prose(answer)]
        if answer
        else [],
        bullets("Outliers", batch_wording.outliers(summary)),
        [f"Next: {code(command)}"] if command else [],
        bullets("Missing", batch_wording.missing(summary.missing)),
        *(answers if wording.findings_lead(summary) else answers[::-1]),
        *(_census(summary) if is_census else ()),
        code_block(listing(summary, requested=True)),
        code_block(movement_lines(summary)),
        code_block(tree_lines(summary)),
        bullets(task_listing.heading(summary), task_listing.sentences(summary)),
        [wording.overview(summary)],
        [] if is_dump else code_block(wording.commands(summary.processes)),
        _dump(summary) if is_dump else [] if is_census else _top_functions(summary),
        code_block(list(task_listing.stack_lines(summary))) if is_dump else [],
        bullets("Warnings", [warning.detail for warning in summary.warnings]),
        [f"Id: {code(report.source_id)}"] if report.source_id else [],
    ).encode()


def _own_code(summary: Summary) -> list[str]:
    rows = [
        row(
            [
                format_share(function.total_share),
                format_value(function.total_value, summary.unit),
                code(function.function),
                code(wording.location(short_path(function.file), function.line)),
                f"{call.share:.0%} in {code(call_name(call))}" if (call := function.spends_in) else "",
            ]
        )
        for function in wording.own_functions(summary, _FUNCTIONS_SHOWN)
    ]
    header = ["| Total | Value | Function | Hottest line | Of which |", "|--:|--:|---|---|---|"]
    return ["**Your code**", "", *header, *rows] if rows else []


def _census(summary: Summary) -> list[list[str]]:
    def line(each: heap_wording.Row) -> str:
        about = ", ".join(filter(None, [prose(each.note), code(short_path(each.file))]))
        return row([format_share(each.share), format_bytes(each.bytes), code(each.name), about])

    header = ["| Share | Size | Name | About |", "|--:|--:|---|---|"]
    tables = heap_wording.tables(summary, _FUNCTIONS_SHOWN)
    return [[f"**{title}**", "", *header, *map(line, rows)] for title, rows in tables.items() if rows]


def _findings(summary: Summary) -> list[str]:
    items = [
        f"- {prose(finding.detail)}"
        + (f" Next: {code(finding.next_command)}" if finding.next_command else "")
        for finding in wording.findings_shown(summary)
    ]
    return ["**Findings**", "", *items] if items else []


def _top_functions(summary: Summary) -> list[str]:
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
    name = code(function.function)
    caller = wording.application_caller(function)
    return row(
        [
            format_share(function.self_share),
            format_share(function.total_share),
            format_value(function.self_value, unit),
            f"**{name}**" if function.application and name else name,
            code(wording.location(short_path(function.file), function.line)),
            code(wording.short_label(caller)) if caller else "",
        ]
    )


def _dump(summary: Summary) -> list[str]:
    return code_block(dump_lines(summary)) or [wording.nothing_captured(summary.kind)]
