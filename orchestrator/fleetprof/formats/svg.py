"""A profile as a static flame graph, with one box for each function in a call path."""

import zlib
from collections.abc import Iterator

from fleetprof.common.text import format_share, format_value, plural, shorten
from fleetprof.formats.report import Report
from fleetprof.formats.shared import answer, layout, wording
from fleetprof.formats.shared.flame_layout import Box
from fleetprof.formats.shared.flame_svg import MAX_NAME_LENGTH, BoxStyle, Caption, draw, visible_boxes
from fleetprof.formats.shared.sections import about
from fleetprof.model.kinds import CENSUS_KINDS
from fleetprof.profile.frames.holders import path_of
from fleetprof.profile.sums import heaviest, sum_by_key

# Orange against grey-blue stays distinct in every common kind of colour blindness.
_APPLICATION = ("#f6b35c", "#f3a847", "#f8be74", "#f1ad62")
_LIBRARY = ("#bfd0e4", "#b2c6de", "#cad8e9", "#b9c8d9")
_ROOT = "#e2e5ea"
_LEGEND = ((_APPLICATION[0], "application"), (_LIBRARY[0], "library or native code"))
_STATEMENTS_SHOWN = 20


def render(report: Report) -> bytes:
    profile = report.profile
    runs = profile.totals()
    # Keys in alphabetical order keep a function in the same place from one graph to the next.
    key_of = {function: key for key, function in enumerate(sorted({frame[:2] for frame in profile.frames}))}
    keys = [key_of[frame[:2]] for frame in profile.frames]
    stacks = [[keys[frame] for frame in profile.stacks[run.stack]] for run in runs]
    boxes = visible_boxes(stacks, [run.weight for run in runs])

    def style_of(box: Box) -> BoxStyle:
        value = format_value(box.weight, profile.unit)
        if profile.unit == "threads":
            value = plural(round(box.weight), "thread")
        amount = f"{value}, {format_share(box.weight / boxes[0].weight)}"
        if box.depth == 0:
            return BoxStyle("all", f"all: {amount}", _ROOT)
        members = (runs[member] for member in box.members)
        lines = sum_by_key((profile.stacks[run.stack][box.depth - 1], run.weight) for run in members)
        function, file, line = profile.frames[heaviest(lines)]
        label = wording.frame_label(shorten(function, MAX_NAME_LENGTH), file, line)
        shades = _APPLICATION if profile.is_application(file) else _LIBRARY
        shown = label
        if profile.kind in CENSUS_KINDS and box.depth > 1:
            # A path repeats its parent, so a narrow box would show only what its neighbours have too.
            parent = profile.frames_of(runs[box.members[0]].stack)[box.depth - 2]
            shown = wording.frame_label(function.removeprefix(path_of(parent)).lstrip(". "), "", 0)
        shade = shades[zlib.crc32(ascii(function).encode()) % len(shades)]
        return BoxStyle(shown, f"{label}: {amount}", shade)

    return draw(boxes, style_of, list(_captions(report)), _LEGEND)


def _captions(report: Report) -> Iterator[Caption]:
    title, *details = about(report.summary)
    said = answer.statements(report.summary) + answer.warnings(report.summary)
    yield Caption("title", title)
    for each in said[:_STATEMENTS_SHOWN]:
        yield Caption(each.role, layout.labelled(each))
    if rest := len(said[_STATEMENTS_SHOWN:]):
        yield Caption("warning", f"The text format has {rest:,} more findings and warnings.")
    yield from (Caption("plain", line) for line in details)
    if report.source_id:
        yield Caption("plain", f"Id: {report.source_id}")
