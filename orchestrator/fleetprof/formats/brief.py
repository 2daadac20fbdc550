"""The answer on one screen. A client can print it from the API's JSON, without the profile."""

from fleetprof.common.text import printable
from fleetprof.formats.report import Report
from fleetprof.formats.shared import layout, thread_dump
from fleetprof.formats.shared.layout import AS_IS, WIDTH, Command
from fleetprof.formats.shared.sections import about, sections
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.model.summary import Summary

# With the shell's next prompt, this fills a terminal of 24 lines.
HEIGHT = 23
_DUMP_HEIGHT = 40


def render(report: Report) -> bytes:
    return brief_text(report.summary, report.source_id).encode()


def brief_text(summary: Summary, source_id: str = "", command: Command = AS_IS, width: int = WIDTH) -> str:
    parts = sections(summary, source_id, brief=True)
    title, *_, overview = about(summary)
    said = [entry for part in parts for entry in part.entries if isinstance(entry, layout.Statement)]
    steps = [f"Next: {command(each.step)}" for each in said if each.step]
    ending = [f"{title}: {overview}", *steps[:1], *([f"Id: {printable(source_id)}"] if source_id else [])]
    is_asked_for = thread_dump.is_detailed(summary) or any(function.requested for function in summary.lines)
    height = _DUMP_HEIGHT if summary.kind in DUMP_KINDS else HEIGHT
    return layout.fitted(parts, ending, None if is_asked_for else height, width)
