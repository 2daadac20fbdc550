"""Thread stacks in the layout of `py-spy dump`, which people and scripts already know."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from fleetprof.common.text import printable
from fleetprof.formats.shared import batch_wording, wording
from fleetprof.model.codes import FindingCode
from fleetprof.model.summary import DumpFrame, ProcessSummary, Summary, ThreadStack

_BLOCKED_SHOWN = 4


def dump_lines(summary: Summary) -> list[str]:
    if batch_wording.shows_groups(summary):
        return [*_blocked(summary), *batch_wording.group_lines(summary)]
    threads_of: dict[tuple[str, int], list[ThreadStack]] = defaultdict(list)
    for thread in summary.threads:
        threads_of[thread.node_id, thread.pid].append(thread)
    lines: list[str] = []
    for process in summary.processes:
        if lines:
            lines.append("")
        lines += _process_heading(process)
        for thread in threads_of.pop((process.node_id, process.pid), []):
            lines += _thread(thread)
    return lines


def blocked_threads(summary: Summary) -> list[ThreadStack]:
    """A group shows one thread of its processes, and a deadlock may be in the others."""
    threads = {(thread.node_id, thread.pid, thread.thread_id): thread for thread in summary.threads}
    keys = dict.fromkeys(
        (finding.evidence["node_id"], finding.evidence["pid"], thread["thread_id"])
        for finding in summary.findings
        if finding.code == FindingCode.POSSIBLE_DEADLOCK
        for thread in finding.evidence.get("blocked", [])[:_BLOCKED_SHOWN]
    )
    return [threads[key] for key in keys if key in threads]


def _blocked(summary: Summary) -> Iterator[str]:
    for process, threads in groupby(blocked_threads(summary), lambda thread: (thread.node_id, thread.pid)):
        yield f"Blocked in {wording.process_name(*process)}"
        for thread in threads:
            yield from _thread(thread)
        yield ""


def _process_heading(process: ProcessSummary) -> Iterator[str]:
    yield f"Process {process.pid}: {printable(process.command)}"
    if process.python:
        yield f"Python v{printable(process.python)}"
    if process.node_id:
        yield f"Node {printable(process.node_id)}"
    yield ""


def _thread(thread: ThreadStack) -> Iterator[str]:
    heading = f"Thread {thread.thread_id} ({wording.thread_status(thread)})"
    if thread.name:
        heading += f': "{printable(thread.name)}"'
    if notes := wording.thread_notes(thread):
        heading += f" [{', '.join(notes)}]"
    yield heading
    yield from frame_lines(thread.frames)


def frame_lines(frames: list[DumpFrame]) -> Iterator[str]:
    for frame in frames:
        yield f"    {wording.short_label(frame)}"
        if frame.locals:
            yield "        Locals:"
            for name, value in frame.locals.items():
                yield f"            {printable(name)}: {printable(value)}"
