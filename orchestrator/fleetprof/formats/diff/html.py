"""A diff in the viewer, as one file that works offline."""

from fleetprof.formats.diff import viewer, wording
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.html import page


def render(report: DiffReport) -> bytes:
    return page(wording.title(report.diff), viewer.render(report))
