"""The statements that every format leads with, in the order that they are shown."""

from collections import defaultdict
from collections.abc import Sequence

from fleetprof.common.text import format_value, plural, printable, shorten
from fleetprof.formats.shared import tables, wording
from fleetprof.formats.shared.layout import Statement
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import CENSUS_KINDS, DUMP_KINDS
from fleetprof.model.next_step import NextStep
from fleetprof.model.summary import MissingMember, Summary
from fleetprof.profile.fleet.members import member_names

_MISSING_NAMED = 20
_DETAIL_LENGTH = 300
_SOURCE_LENGTH = 76
# Beside these, the few samples that there are don't show where time goes.
_NO_WORK = (FindingCode.IDLE, FindingCode.BUSY_CHILDREN)


def statements(summary: Summary, source_id: str = "") -> list[Statement]:
    """The answer, the members that it doesn't cover, and then what is true but is no fault."""
    found = [Statement("finding" if f.fault else "note", f.detail, f.next_step) for f in summary.findings]
    faults, notes = ([each for each in found if each.role == role] for role in ("finding", "note"))
    outliers = [Statement("outlier", one.detail, one.next_step, member=one) for one in summary.outliers]
    # A dump's findings explain its odd stacks. In a profile, the odd process is the news.
    lead = faults + outliers if summary.kind in DUMP_KINDS else outliers + faults
    headline = summary.headline
    for each in lead:
        headline = headline.replace(each.text, "").strip()
    if headline and (summary.outliers or summary.groups):
        lead.insert(0 if summary.headline.startswith(headline) else 1, Statement("answer", headline))
    elif headline:
        notes.append(Statement("note", headline))
    if not lead:
        plain = _where(summary, source_id)
        lead = [plain] if plain else [notes.pop(0)._replace(role="answer")]
    gone = missing(summary.missing)
    if summary.exited:
        names = member_names(summary.exited, 3, with_pid=True)
        gone.insert(0, Statement("missing", f"Exited during the capture: {names}."))
    return [lead[0]._replace(source=_source(summary, lead[0].text)), *lead[1:], *gone, *notes]


def warnings(summary: Summary) -> list[Statement]:
    return [Statement("warning", warning.detail) for warning in summary.warnings]


def _where(summary: Summary, source_id: str) -> Statement | None:
    """Where most of the value is. None if the first finding says that better."""
    has_work = summary.kind in (*DUMP_KINDS, "wall") and summary.total > summary.idle_value
    if not has_work and any(finding.code in _NO_WORK for finding in summary.findings):
        return None
    rows = tables.leading_rows(summary)
    if summary.kind in DUMP_KINDS and not (has_work and summary.application) and summary.threads:
        busy = sum(thread.status != "idle" for thread in summary.threads)
        text = f"{plural(busy, 'thread')} of {len(summary.threads):,} had work." if busy else ""
        text = f"{summary.tasks[0].detail.rstrip('.')}." if summary.tasks else text
        return Statement("answer", text or "Every thread waits for work.")
    if not rows:
        return Statement("answer", wording.nothing_captured(summary.kind))
    row = rows[0]
    label = wording.frame_label(row.name, row.file, row.line)
    if summary.findings and label in printable(summary.findings[0].detail):
        return None
    if summary.kind in DUMP_KINDS:
        count = format_value(summary.application[0].own_value, summary.unit)
        text = (
            f"{count} of {plural(round(wording.whole(summary)), 'thread')} with work: in {label}{row.note}."
        )
        return Statement("answer", text)
    is_census = summary.kind in CENSUS_KINDS
    step = NextStep(action="show", source_id=source_id, options={"focus" if is_census else "lines": row.name})
    measure = wording.measure(summary, of_work=bool(summary.application))
    text = f"{label} has {row.numbers[0]} of the {measure} ({row.numbers[1]}){row.note}."
    return Statement("answer", text, None if is_census and not summary.heap else step)


def _source(summary: Summary, text: str) -> str:
    for function in summary.lines:
        for line in function.lines:
            label = wording.frame_label(function.function, function.file, line.line)
            if line.source and label in printable(text):
                return shorten(printable(f"{line.line}: {line.source.strip()}"), _SOURCE_LENGTH)
    return ""


def missing(members: Sequence[MissingMember], prefix: str = "") -> list[Statement]:
    """One for each cause."""
    causes: dict[str, list[MissingMember]] = defaultdict(list)
    for member in members:
        causes[member.code].append(member)
    found = []
    for code, affected in causes.items():
        detail = shorten(affected[0].detail, _DETAIL_LENGTH)
        if detail and any(member.detail != affected[0].detail for member in affected):
            detail = f"The first: {detail}"
        found.append(
            Statement("missing", f"{prefix}No result from {_names(affected)}. {code}: {detail}".rstrip(": "))
        )
    return found


def _names(members: Sequence[MissingMember]) -> str:
    known = [member for member in members if member.node_id or member.pid]
    names = [_name(member) for member in known[:_MISSING_NAMED]]
    if deleted := len(members) - len(known):
        names.append(plural(deleted, "deleted member"))
    return ", ".join(names) + (f" and {len(known) - _MISSING_NAMED:,} more" if known[_MISSING_NAMED:] else "")


def _name(member: MissingMember) -> str:
    if member.rank is not None:
        return f"rank {member.rank} on {member.node_id}" + (f" (pid {member.pid})" if member.pid else "")
    return wording.process_name(member.node_id, member.pid) if member.pid else member.node_id
