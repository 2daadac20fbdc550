"""A diff in GitHub-flavoured Markdown, for a pull request or a chat."""

from fleetprof.formats.diff import wording
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.shared.markup import prose, section_lines
from fleetprof.formats.shared.wording import paragraphs


def render(report: DiffReport) -> bytes:
    return paragraphs(
        [f"### {prose(wording.title(report.diff))}"],
        *map(section_lines, wording.sections(report.diff)),
        [f"- {prose(side)}" for side in wording.sides(report.diff)],
    ).encode()
