"""A diff in GitHub-flavoured Markdown, for a pull request or a chat."""

from fleetprof.common.source_paths import short_path
from fleetprof.formats.diff import wording
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.shared.markup import bullets, code, prose, row
from fleetprof.formats.shared.wording import location, paragraphs
from fleetprof.model.diff import Change

_CHANGES_SHOWN = 10


def render(report: DiffReport) -> bytes:
    diff = report.diff
    rows = [_row(change, diff.unit) for change in wording.shown_changes(diff, _CHANGES_SHOWN)]
    own = [_row(c, diff.unit, wording.calls(c)) for c in wording.own_changes(diff, _CHANGES_SHOWN)]
    header = [
        row(map(str.capitalize, [*wording.COLUMNS, wording.noun(diff), "where"])),
        "|--:|---|--:|--:|--:|--:|---|---|",
    ]
    return paragraphs(
        [f"### {prose(wording.title(diff))}"],
        [f"**{prose(wording.verdict(diff))}**"],
        [f"- {prose(side)}" for side in wording.sides(diff)],
        bullets("Missing", wording.missing(diff)),
        [f"**{wording.own_title(diff)}**", "", *header, *own] if own else [],
        [wording.explanation(diff), "", *header, *rows] if rows else [],
        bullets("Warnings", [warning.detail for warning in diff.warnings]),
    ).encode()


def _row(change: Change, unit: str, note: str = "") -> str:
    where = code(location(short_path(change.file), change.line))
    return row([*wording.cells(change, unit), code(change.function) + prose(note), where])
