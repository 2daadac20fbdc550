"""A diff in GitHub-flavoured Markdown, for a pull request or a chat."""

from fleetprof.common.source_paths import short_path
from fleetprof.formats.diff import wording
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.shared.markup import bullets, code, prose, row
from fleetprof.formats.shared.wording import location, paragraphs

_CHANGES_SHOWN = 10


def render(report: DiffReport) -> bytes:
    diff = report.diff
    rows = [
        row([*wording.cells(c, diff.unit), code(c.function), code(location(short_path(c.file), c.line))])
        for c in wording.shown_changes(diff, _CHANGES_SHOWN)
    ]
    header = [
        row(map(str.capitalize, [*wording.COLUMNS, "function", "where"])),
        "|--:|---|--:|--:|--:|--:|---|---|",
    ]
    return paragraphs(
        [f"### {prose(wording.title(diff))}"],
        [f"**{prose(wording.verdict(diff))}**"],
        [f"- {prose(side)}" for side in wording.sides(diff)],
        bullets("Missing", wording.missing(diff)),
        bullets("Warnings", [warning.detail for warning in diff.warnings]),
        [wording.explanation(diff), "", *header, *rows] if rows else [],
    ).encode()
