"""The whole summary in GitHub-flavoured Markdown, to paste in a chat or a ticket."""

from fleetprof.formats.report import Report
from fleetprof.formats.shared import markup, wording
from fleetprof.formats.shared.sections import about, sections


def render(report: Report) -> bytes:
    _, *commands, overview = about(report.summary)
    return wording.paragraphs(
        [f"### {markup.prose(report.title)}"],
        *map(markup.section_lines, sections(report.summary, report.source_id)),
        [f"- {line}" for line in [*map(markup.code, commands), markup.prose(overview)]],
        [f"Id: {markup.code(report.source_id)}"] if report.source_id else [],
    ).encode()
