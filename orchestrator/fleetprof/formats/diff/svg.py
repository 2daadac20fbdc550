"""A diff as a flame graph: red where the new profile has more, blue where it has less."""

from collections.abc import Iterator

from fleetprof.common.source_paths import short_path
from fleetprof.common.text import shorten
from fleetprof.formats.diff import wording
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.shared.flame_layout import Box, lay_out
from fleetprof.formats.shared.flame_svg import MAX_BOXES, MIN_SHARE, Caption, Look, draw
from fleetprof.formats.shared.wording import frame_label

# From a small change to a large one, all light enough for dark text.
RED = ("#f9d3ce", "#f5a9a0", "#ee7b6e")
BLUE = ("#cfe1f7", "#a3c6f0", "#6fa6e6")
GREY = "#e2e5ea"
_LEGEND = ((RED[-1], "more in the new"), (BLUE[-1], "less in the new"), (GREY, "no significant change"))
# Of the box's larger value: where each shade begins. The viewer has the same steps.
_SHADE_STEPS = (0.05, 0.2, 0.5)
_NAME_LENGTH = 200


def render(report: DiffReport) -> bytes:
    functions, paths = report.graph
    boxes = lay_out(
        [path.functions for path in paths],
        [path.width for path in paths],
        min_share=MIN_SHARE,
        max_boxes=MAX_BOXES,
    )

    def look_of(box: Box) -> Look:
        members = [paths[member] for member in box.members]
        base, new = sum(path.base for path in members), sum(path.new for path in members)
        significant = sum(path.new - path.base for path in members if path.significant)
        label = "all"
        if box.depth:
            function, file, _ = functions[members[0].functions[box.depth - 1]]
            label = frame_label(shorten(function, _NAME_LENGTH), short_path(file), 0)
        values = f"from {wording.value(base, report.diff.unit)} to {wording.value(new, report.diff.unit)}"
        return Look(label, f"{label}: {values}", _colour(new - base, significant, max(base, new)))

    return draw(boxes, look_of, list(_captions(report, len(boxes))), _LEGEND)


def _colour(growth: float, significant: float, larger: float) -> str:
    """Only growth that significant changes account for, and that the box as a whole shows too, has colour."""
    size = min(abs(growth), abs(significant)) / larger if growth * significant > 0 else 0.0
    shades = (GREY, *(RED if growth > 0 else BLUE))
    return shades[sum(size >= step for step in _SHADE_STEPS)]


def _captions(report: DiffReport, box_count: int) -> Iterator[Caption]:
    diff = report.diff
    yield Caption("title", wording.title(diff))
    yield Caption("answer", wording.verdict(diff))
    yield from (Caption("plain", side) for side in wording.sides(diff))
    yield from (Caption("warning", f"Missing: {line}") for line in wording.missing(diff))
    yield from (Caption("warning", f"Warning: {warning.detail}") for warning in diff.warnings)
    yield Caption(
        "plain", "A box's width is the mean of both sides." if box_count else "Neither has samples."
    )
    if box_count == MAX_BOXES:
        yield Caption("warning", f"Only the {MAX_BOXES:,} widest boxes are drawn. The html format has all.")
