"""Groups of suspended tasks, as lines of text."""

from collections.abc import Iterator

from fleetprof.common.text import plural, printable
from fleetprof.formats.shared.thread_dump import frame_lines
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.model.summary import Summary, TaskGroup

_GROUPS_NAMED = 5
_STACKS_SHOWN = 20


def groups_shown(summary: Summary) -> list[TaskGroup]:
    """Tasks don't show where CPU time goes, so a `cpu` or `gil` profile has them only for a finding."""
    is_waiting = any(finding.code == FindingCode.TASKS_WAITING for finding in summary.findings)
    return summary.tasks if summary.kind in (*DUMP_KINDS, "wall") or is_waiting else []


def heading(summary: Summary) -> str:
    return "Tasks" if summary.kind in DUMP_KINDS else "Tasks at the end of the capture"


def folded(summary: Summary) -> list[str]:
    if not (count := summary.idle_tasks):
        return []
    return [
        f"{plural(count, 'task')} only {'waits' if count == 1 else 'wait'} for work, such as new requests"
    ]


def sentences(summary: Summary) -> list[str]:
    """One for each of the largest groups."""
    groups = groups_shown(summary)
    lines = [printable(group.detail) for group in groups[:_GROUPS_NAMED]]
    if rest := groups[_GROUPS_NAMED:]:
        lines.append(
            f"{plural(sum(g.count for g in rest), 'more task')} in {plural(len(rest), 'other place')}"
        )
    return lines + folded(summary) if lines or summary.kind in DUMP_KINDS else []


def names(group: TaskGroup) -> str:
    more = ", …" if group.names and group.count > len(group.names) else ""
    return printable(", ".join(dict.fromkeys(group.names))) + more


def stack_lines(summary: Summary) -> Iterator[str]:
    """In the layout of a thread's stack."""
    for number, group in enumerate(summary.tasks[:_STACKS_SHOWN]):
        yield from [""] * bool(number)
        yield printable(group.detail) + (f" [{names(group)}]" if group.names else "")
        yield from frame_lines(group.frames)
    if rest := len(summary.tasks[_STACKS_SHOWN:]):
        yield f"The formats html and summary have {plural(rest, 'more group')}."
