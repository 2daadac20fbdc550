"""Phrases for how the members of a batch compare, and for those that are missing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fleetprof.common.text import plural, printable, shorten
from fleetprof.formats.shared import wording
from fleetprof.model.summary import Group, MissingMember, Summary
from fleetprof.profile.fleet.members import member_names

_OUTLIERS_SHOWN = 10
_GROUPS_SHOWN = 20
_MEMBERS_NAMED = 4
_MISSING_NAMED = 20
_DETAIL_LENGTH = 300


def answer(summary: Summary) -> str:
    """The headline, followed by the members that exited or are missing, which it doesn't cover."""
    sentences = [summary.headline]
    if summary.exited:
        sentences.append(f"Exited during the capture: {member_names(summary.exited, 3, with_pid=True)}.")
    if summary.missing:
        sentences.append(f"No result from {_names(summary.missing, 3)}.")
    return printable(" ".join(filter(None, sentences)))


def has_notable_answer(summary: Summary) -> bool:
    """Whether to show `answer` first. "No process stands out" in a sampled batch is not shown first."""
    return bool(summary.outliers or summary.missing or summary.exited or summary.groups)


def outliers(summary: Summary) -> list[str]:
    lines = [printable(outlier.detail) for outlier in summary.outliers[:_OUTLIERS_SHOWN]]
    if rest := len(summary.outliers) - len(lines):
        lines.append(f"{rest:,} more are in the summary format.")
    return lines


def next_for_outlier(summary: Summary) -> str:
    """For the first outlier. Empty in a dump that has findings, because their commands go further."""
    is_answered = summary.groups and summary.findings
    return printable(summary.outliers[0].next_command) if summary.outliers and not is_answered else ""


def missing(members: Sequence[MissingMember]) -> list[str]:
    """One line for each cause."""
    causes: dict[str, list[MissingMember]] = defaultdict(list)
    for member in members:
        causes[member.code].append(member)
    lines = []
    for code, affected in causes.items():
        same = all(member.detail == affected[0].detail for member in affected)
        detail = (
            affected[0].detail
            and f"{'' if same else 'The first: '}{shorten(affected[0].detail, _DETAIL_LENGTH)}"
        )
        lines.append(printable(f"{_names(affected, _MISSING_NAMED)}: {code}. {detail}".rstrip()))
    return lines


def _names(members: Sequence[MissingMember], limit: int) -> str:
    known = [member for member in members if member.node_id or member.pid]
    names = [_name(member) for member in known[:limit]]
    if deleted := len(members) - len(known):
        names.append(plural(deleted, "deleted member"))
    return ", ".join(names) + (f" and {len(known) - limit:,} more" if len(known) > limit else "")


def _name(member: MissingMember) -> str:
    if member.rank is not None:
        return f"rank {member.rank} on {member.node_id}" + (f" (pid {member.pid})" if member.pid else "")
    return wording.process_name(member.node_id, member.pid) if member.pid else member.node_id


def odd_first(groups: Sequence[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: not group.odd)


def group_title(group: Group) -> str:
    """`63 processes (training-rank) waiting in all_reduce`"""
    role = f" ({group.role})" if group.role else ""
    state = "running" if group.active else "waiting"
    return printable(f"{plural(len(group.members), 'process')}{role} {state} in {group.function}")


def group_members(group: Group, limit: int = _MEMBERS_NAMED) -> str:
    return printable(member_names(group.members, limit, with_pid=True))


def group_lines(summary: Summary) -> Iterator[str]:
    """Each group's stack once, laid out as in a dump."""
    for number, group in enumerate(odd_first(summary.groups)[:_GROUPS_SHOWN]):
        if number:
            yield ""
        yield group_title(group) + (" [odd]" if group.odd else "")
        yield f"  {group_members(group)}"
        if group.thread not in ("", "MainThread"):
            yield f'  Thread "{printable(group.thread)}"'
        yield from (f"    {wording.short_label(frame)}" for frame in group.frames)
    if len(summary.groups) > _GROUPS_SHOWN:
        yield ""
        yield f"The html format has {plural(len(summary.groups) - _GROUPS_SHOWN, 'more group')}."


def shows_groups(summary: Summary) -> bool:
    """Groups replace the threads' own stacks, if there are several processes and no local variables."""
    has_locals = any(frame.locals for thread in summary.threads for frame in thread.frames)
    return bool(summary.groups) and len(summary.processes) > 1 and not has_locals
