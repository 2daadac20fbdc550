"""A diff in plain text."""

from fleetprof.common.source_paths import short_path
from fleetprof.formats.diff import wording
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.shared.wording import bullets, frame_label, paragraphs
from fleetprof.model.diff import Diff

_CHANGES_SHOWN = 20


def render(report: DiffReport) -> bytes:
    return diff_text(report.diff).encode()


def diff_text(diff: Diff) -> str:
    return paragraphs(
        [wording.verdict(diff)],
        bullets("Missing", wording.missing(diff)),
        [wording.title(diff), *wording.sides(diff)],
        bullets("Warnings", [warning.detail for warning in diff.warnings]),
        _table(diff),
    )


def _table(diff: Diff) -> list[str]:
    changes = wording.shown_changes(diff, _CHANGES_SHOWN)
    if not changes:
        return []
    rows = [list(wording.COLUMNS), *(wording.cells(change, diff.unit) for change in changes)]
    names = ["function", *(frame_label(c.function, short_path(c.file), c.line) for c in changes)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(["", *map(str.rjust, row, widths), name]) for row, name in zip(rows, names, strict=True)
    ]
    rest = [f"  and {diff.functions - len(changes):,} more"] if diff.functions > len(changes) else []
    return [wording.explanation(diff), *lines, *rest]
