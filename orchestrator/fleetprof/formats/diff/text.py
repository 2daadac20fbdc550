"""A diff in plain text."""

from collections.abc import Iterable, Sequence

from fleetprof.common.source_paths import short_path
from fleetprof.formats.diff import wording
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.shared.wording import bullets, frame_label, paragraphs, warning_lines
from fleetprof.model.diff import Change, Diff

_CHANGES_SHOWN = 20


def render(report: DiffReport) -> bytes:
    return diff_text(report.diff).encode()


def diff_text(diff: Diff) -> str:
    return paragraphs(
        [wording.verdict(diff)],
        bullets("Missing", wording.missing(diff)),
        _own_code(diff),
        [wording.title(diff), *wording.sides(diff)],
        _all_code(diff),
        warning_lines(diff.warnings),
    )


def _own_code(diff: Diff) -> list[str]:
    changes = wording.own_changes(diff, _CHANGES_SHOWN)
    return [wording.own_title(diff), *_table(changes, diff, map(wording.calls, changes))] if changes else []


def _all_code(diff: Diff) -> list[str]:
    changes = wording.shown_changes(diff, _CHANGES_SHOWN)
    if not changes:
        return []
    rest = [f"  and {diff.functions - len(changes):,} more"] if diff.functions > len(changes) else []
    return [wording.explanation(diff), *_table(changes, diff, [""] * len(changes)), *rest]


def _table(changes: Sequence[Change], diff: Diff, notes: Iterable[str]) -> list[str]:
    rows = [list(wording.COLUMNS), *(wording.cells(change, diff.unit) for change in changes)]
    labels = (frame_label(c.function, short_path(c.file), c.line) for c in changes)
    names = [wording.noun(diff), *map(str.__add__, labels, notes)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(["", *map(str.rjust, row, widths), name]) for row, name in zip(rows, names, strict=True)
    ]
