"""A diff in plain text."""

from fleetprof.formats.diff import wording
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.shared import layout


def render(report: DiffReport) -> bytes:
    ending = layout.Section(wording.title(report.diff), [wording.sides(report.diff)])
    return layout.full_text([*wording.sections(report.diff), ending]).encode()
