"""The summary in plain text: the answer, then the evidence, then the warnings.

A client can print it from the API's JSON, without the profile.
"""

from fleetprof.common.text import format_share, format_value, printable
from fleetprof.formats.report import Report
from fleetprof.formats.shared import batch_wording, task_listing, wording
from fleetprof.formats.shared.thread_dump import dump_lines
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.model.summary import Summary

_FUNCTIONS_SHOWN = 20


def render(report: Report) -> bytes:
    return summary_text(report.summary, report.source_id).encode()


def summary_text(summary: Summary, source_id: str = "", *, answer_first: bool = False) -> str:
    """A dump starts like `py-spy dump`, for scripts that read it. `answer_first` puts findings above it."""
    answer = batch_wording.answer(summary)
    batch = (
        [answer] if answer else [],
        wording.bullets("Outliers", batch_wording.outliers(summary)),
        wording.bullets("Missing", batch_wording.missing(summary.missing)),
    )
    findings = _findings(summary)
    tasks = wording.bullets(task_listing.heading(summary), task_listing.sentences(summary))
    warnings = wording.bullets("Warnings", [warning.detail for warning in summary.warnings])
    source = [f"Id: {printable(source_id)}"] if source_id else []
    if summary.kind in DUMP_KINDS:
        dump = dump_lines(summary) or [wording.nothing_captured(summary.kind)]
        parts = (findings, tasks, dump) if answer_first else (dump, findings, tasks)
        return wording.paragraphs(*batch, *parts, list(task_listing.stack_lines(summary)), warnings, source)
    if batch_wording.has_notable_answer(summary):
        return wording.paragraphs(
            *batch, findings, _heading(summary), _top_functions(summary), tasks, warnings, source
        )
    return wording.paragraphs(
        findings, _heading(summary) + batch[0], _top_functions(summary), tasks, warnings, source
    )


def _findings(summary: Summary) -> list[str]:
    lines = ["Findings"] if summary.findings else []
    for finding in summary.findings:
        lines.append(f"  - {printable(finding.detail)}")
        if finding.next_command:
            lines.append(f"    Next: {printable(finding.next_command)}")
    return lines


def _heading(summary: Summary) -> list[str]:
    title = wording.title(summary.kind, [(p.node_id, p.pid) for p in summary.processes], len(summary.missing))
    return [printable(title), *wording.commands(summary.processes), wording.overview(summary)]


def _top_functions(summary: Summary) -> list[str]:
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
