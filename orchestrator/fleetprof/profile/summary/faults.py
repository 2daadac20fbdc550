"""The sentences that open a batch's headline when members are stuck, even if they are all stuck alike."""

from collections.abc import Sequence

from fleetprof.common.text import plural
from fleetprof.model.codes import FindingCode
from fleetprof.model.summary import Finding, Member, Outlier, Summary
from fleetprof.profile.fleet.members import member_name

_FUNCTIONS_NAMED = 2
_OPENINGS = {
    FindingCode.POSSIBLE_DEADLOCK: "Possible deadlock in",
    FindingCode.LOOP_BLOCKED: "Event loop blocked in",
    FindingCode.TASKS_WAITING: "Tasks wait in",
}


def fault_sentences(summary: Summary, pile_ups: Sequence[Outlier]) -> list[str]:
    """`Possible deadlock in reserve and refund: pid 7 on web-1 and 3 more.`"""
    sentences = []
    for code, opening in _OPENINGS.items():
        if code == FindingCode.TASKS_WAITING and pile_ups:
            more = plural(len(pile_ups) - 1, "other process")
            sentences.append(pile_ups[0].detail + (f" Tasks also pile up in {more}." if pile_ups[1:] else ""))
        elif finding := next((finding for finding in summary.findings if finding.code == code), None):
            sentences.append(f"{opening} {_functions(finding)}: {_members(summary, finding)}.")
            if elsewhere := finding.evidence["processes"] - _alike(finding):
                sentences.append(f"{plural(elsewhere, 'other process')} may be deadlocked elsewhere.")
    return sentences


def _functions(finding: Finding) -> str:
    evidence = finding.evidence
    places = evidence.get("blocked") or evidence.get("tasks") or [evidence]
    return " and ".join(list(dict.fromkeys(place["function"] for place in places))[:_FUNCTIONS_NAMED])


def _alike(finding: Finding) -> int:
    """How many processes have the fault in the same functions."""
    return int(finding.evidence.get("alike", finding.evidence["processes"]))


def _members(summary: Summary, finding: Finding) -> str:
    node_id, pid, count = finding.evidence["node_id"], finding.evidence["pid"], _alike(finding)
    labels = next(p.labels for p in summary.processes if (p.node_id, p.pid) == (node_id, pid))
    name = member_name(Member(node_id=node_id, pid=pid, labels=labels))
    return name + (f" and {count - 1:,} more" if count > 1 else "")
