"""A diff as a flame graph: red where the new profile has more, blue where it has less."""

from collections.abc import Iterator

from fleetprof.common.text import shorten
from fleetprof.formats.diff import wording
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.shared.flame_layout import Box
from fleetprof.formats.shared.flame_svg import MAX_NAME_LENGTH, BoxStyle, Caption, draw, visible_boxes
from fleetprof.formats.shared.layout import Statement, labelled
from fleetprof.formats.shared.wording import frame_label

# From a small change to a large one, all light enough for dark text.
RED = ("#f9d3ce", "#f5a9a0", "#ee7b6e")
BLUE = ("#cfe1f7", "#a3c6f0", "#6fa6e6")
GREY = "#e2e5ea"
_LEGEND = ((RED[-1], "more in the new"), (BLUE[-1], "less in the new"), (GREY, "no significant change"))
# Where each shade begins, as a share of the box's larger value. The viewer has the same steps.
_SHADE_STEPS = (0.05, 0.2, 0.5)


def render(report: DiffReport) -> bytes:
    functions, paths = report.graph
    boxes = visible_boxes([path.functions for path in paths], [path.width for path in paths])

    def style_of(box: Box) -> BoxStyle:
        members = [paths[member] for member in box.members]
        base, new = sum(path.base for path in members), sum(path.new for path in members)
        significant = sum(path.new - path.base for path in members if path.significant)
        label = "all"
        if box.depth:
            function, file, _ = functions[members[0].functions[box.depth - 1]]
            label = frame_label(shorten(function, MAX_NAME_LENGTH), file, 0)
        values = f"from {wording.value(base, report.diff.unit)} to {wording.value(new, report.diff.unit)}"
        return BoxStyle(label, f"{label}: {values}", _colour(new - base, significant, max(base, new)))

    return draw(boxes, style_of, list(_captions(report, len(boxes))), _LEGEND)


def _colour(growth: float, significant: float, larger: float) -> str:
    """A box has colour only if its total and its significant changes move in the same direction."""
    size = min(abs(growth), abs(significant)) / larger if growth * significant > 0 else 0.0
    shades = (GREY, *(RED if growth > 0 else BLUE))
    return shades[sum(size >= step for step in _SHADE_STEPS)]


def _captions(report: DiffReport, box_count: int) -> Iterator[Caption]:
    diff = report.diff
    yield Caption("title", wording.title(diff))
    said = (entry for section in wording.sections(diff) for entry in section.entries)
    yield from (Caption(each.role, labelled(each)) for each in said if isinstance(each, Statement))
    note = "A box's width is the mean of both sides." if box_count else "Neither side has samples."
    yield from (Caption("plain", line) for line in [*wording.sides(diff), note])
