"""The summary in plain text: the answer, then the evidence, then the warnings.

A client can print it from the API's JSON, without the profile.
"""

from fleetprof.common.source_paths import short_path
from fleetprof.common.text import format_bytes, format_share, format_value, plural, printable
from fleetprof.formats.report import Report
from fleetprof.formats.shared import batch_wording, heap_wording, task_listing, wording
from fleetprof.formats.shared.hang_wording import movement_lines, tree_lines
from fleetprof.formats.shared.line_listing import listing
from fleetprof.formats.shared.thread_dump import dump_lines
from fleetprof.model.kinds import CENSUS_KINDS, DUMP_KINDS
from fleetprof.model.summary import Summary

_FUNCTIONS_SHOWN = 20
# Below "Your code" the table is only evidence, and must not push the answer off the screen.
_FUNCTIONS_BELOW_OWN = 10
_OWN_FUNCTIONS_SHOWN = 8
_CENSUS_ROWS_SHOWN = 8


def render(report: Report) -> bytes:
    return summary_text(report.summary, report.source_id).encode()


def summary_text(summary: Summary, source_id: str = "", *, answer_first: bool = False) -> str:
    """A dump starts like `py-spy dump`, for scripts that read it. `answer_first` puts findings above it."""
    answer = batch_wording.answer(summary)
    batch = (
        [answer] if answer else [],
        _outliers(summary),
        wording.bullets("Missing", batch_wording.missing(summary.missing)),
    )
    tasks = wording.bullets(task_listing.heading(summary), task_listing.sentences(summary))
    findings, asked = _findings(summary), listing(summary, requested=True)
    ending = (wording.warning_lines(summary.warnings), [f"Id: {printable(source_id)}"] if source_id else [])
    if asked:
        # The rest would push the lines that were asked for off the screen.
        urgent = findings if wording.findings_lead(summary) else []
        return wording.paragraphs(asked, urgent, batch[2], _heading(summary), *ending)
    if summary.kind in DUMP_KINDS:
        dump = dump_lines(summary) or [wording.nothing_captured(summary.kind)]
        movement = movement_lines(summary)
        answers = [findings, movement, tasks]
        if answer:
            parts = [batch[0], findings, movement, *batch[1:], tasks, tree_lines(summary), dump]
        else:
            parts = [*answers, _own_threads(summary), dump] if answer_first else [dump, *answers]
        return wording.paragraphs(*parts, list(task_listing.stack_lines(summary)), *ending)
    own_code, is_census = _own_code(summary), summary.kind in CENSUS_KINDS
    answers = [findings, own_code] if wording.findings_lead(summary) else [own_code, findings]
    is_news = batch_wording.has_notable_answer(summary)
    return wording.paragraphs(
        *(batch if is_news else ()),
        *answers,
        *(_census(summary) if is_census else ()),
        listing(summary, requested=False),
        _heading(summary) + ([] if is_news else batch[0]),
        [] if is_census else _top_functions(summary),
        tasks,
        *ending,
    )


def _outliers(summary: Summary) -> list[str]:
    lines = wording.bullets("Outliers", batch_wording.outliers(summary))
    if command := batch_wording.next_for_outlier(summary):
        lines.insert(2, f"    Next: {command}")
    return lines


def _own_threads(summary: Summary) -> list[str]:
    rows = [
        f"{plural(round(function.own_value), 'thread'):>12}  "
        f"{wording.short_label(function)}{wording.call_in_words(function, summary.kind)}"
        for function in wording.own_functions(summary, _OWN_FUNCTIONS_SHOWN)
    ]
    return ["Your code (where its threads are)", *rows] if rows else []


def _own_code(summary: Summary) -> list[str]:
    if note := wording.no_own_code(summary):
        return [note]
    rows = [
        f"{format_share(function.total_share):>8} {format_value(function.total_value, summary.unit):>11}  "
        f"{wording.short_label(function)}{wording.call_in_words(function, summary.kind)}"
        for function in wording.own_functions(summary, _OWN_FUNCTIONS_SHOWN)
    ]
    return ["Your code (each function with all that it calls)", *rows] if rows else []


def _census(summary: Summary) -> list[list[str]]:
    def line(row: heap_wording.Row) -> str:
        label = wording.frame_label(row.name, short_path(row.file), 0) + (f", {row.note}" if row.note else "")
        return f"{format_share(row.share):>8} {format_bytes(row.bytes):>11}  {label}"

    tables = heap_wording.tables(summary, _CENSUS_ROWS_SHOWN)
    return [[title, *map(line, rows)] for title, rows in tables.items() if rows]


def _findings(summary: Summary) -> list[str]:
    lines = ["Findings"] if summary.findings else []
    for finding in wording.findings_shown(summary):
        lines.append(f"  - {printable(finding.detail)}")
        if finding.next_command:
            lines.append(f"    Next: {printable(finding.next_command)}")
    return lines


def _heading(summary: Summary) -> list[str]:
    title = wording.title(summary.kind, [(p.node_id, p.pid) for p in summary.processes], len(summary.missing))
    return [printable(title), *wording.commands(summary.processes), wording.overview(summary)]


def _top_functions(summary: Summary) -> list[str]:
    functions = wording.hottest(summary, _FUNCTIONS_BELOW_OWN if summary.application else _FUNCTIONS_SHOWN)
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
