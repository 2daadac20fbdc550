"""A diff on one screen."""

from fleetprof.formats.brief import HEIGHT
from fleetprof.formats.diff import wording
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.shared import layout


def render(report: DiffReport) -> bytes:
    ending = ["\n".join(wording.sides(report.diff))]
    return layout.fitted(wording.sections(report.diff), ending, HEIGHT).encode()
