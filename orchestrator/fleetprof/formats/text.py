"""The whole summary in plain text. A client can print it from the API's JSON, without the profile."""

from fleetprof.common.text import printable
from fleetprof.formats.report import Report
from fleetprof.formats.shared import layout, thread_dump
from fleetprof.formats.shared.layout import AS_IS, Command
from fleetprof.formats.shared.sections import about, sections
from fleetprof.model.summary import Summary


def render(report: Report) -> bytes:
    return summary_text(report.summary, report.source_id, stacks_first=not report.summary.headline).encode()


def summary_text(
    summary: Summary, source_id: str = "", command: Command = AS_IS, *, stacks_first: bool = False
) -> str:
    """With `stacks_first`, a dump starts like `py-spy dump`, for scripts that read it."""
    parts = sections(summary, source_id, like_py_spy=stacks_first)
    if stacks_first:
        parts.sort(key=lambda section: section.noun != thread_dump.NOUN)
    ending = about(summary) + ([f"Id: {printable(source_id)}"] if source_id else [])
    return layout.full_text([*parts, layout.Section("", [ending])], command)
