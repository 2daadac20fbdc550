"""How the members of a batch compare, in a sentence."""

from collections import Counter
from collections.abc import Sequence

from fleetprof.common.text import plural
from fleetprof.model.summary import Group, Outlier
from fleetprof.profile.fleet.members import MIN_PEERS, count_of_role, member_name, member_names

_GROUPS_NAMED = 3
_MEMBERS_NAMED = 3


def groups_headline(groups: Sequence[Group]) -> str:
    """`63 wait in all_reduce; rank 17 on node-4 is in load_batch.`"""
    if not groups:
        return ""
    odd = [group for group in groups if group.odd]
    roles = {group.role for group in odd}
    # If any group is odd, only its role is described.
    usual = [group for group in groups if not group.odd and (not odd or group.role in roles)]
    with_role = len({group.role for group in groups}) > 1
    clauses = [_usual_clause(group, with_role, len(groups) == 1) for group in usual[:_GROUPS_NAMED]]
    clauses += [_odd_clause(group, usual) for group in odd[:_GROUPS_NAMED]]
    if rest := sum(len(group.members) for group in [*usual[_GROUPS_NAMED:], *odd[_GROUPS_NAMED:]]):
        clauses.append(f"{rest:,} more {'is' if rest == 1 else 'are'} elsewhere")
    sentence = "; ".join(clauses) + "."
    sizes = Counter(group.role for group in groups for _ in group.members)
    if odd or max(sizes.values()) < MIN_PEERS:
        return sentence
    if len(groups) > len(sizes) and any(group.active for group in groups):
        return f"{sentence} Running processes differ from moment to moment: compare them with a cpu profile."
    return f"{sentence} None stands out."


def _usual_clause(group: Group, with_role: bool, alone: bool) -> str:
    verb, count = "run" if group.active else "wait", len(group.members)
    if count == 1:
        role = f" ({group.role})" if with_role and group.role else ""
        return f"{member_name(group.members[0])}{role} {verb}s in {group.function}"
    subject = count_of_role(count, group.role) if with_role and group.role else f"{count:,}"
    return f"{'All ' if alone else ''}{subject} {verb} in {group.function}"


def _odd_clause(group: Group, usual: Sequence[Group]) -> str:
    subject = f"{member_names(group.members, _MEMBERS_NAMED)} {'is' if len(group.members) == 1 else 'are'}"
    peers = next(
        (other for other in usual if (other.role, other.function) == (group.role, group.function)), None
    )
    if peers is None:
        return f"{subject} in {group.function}"
    how = "with other threads" if peers.frames == group.frames else "but by another call"
    return f"{subject} in {group.function} too, {how}"


def outliers_headline(outliers: Sequence[Outlier], compared: int, processes: int) -> str:
    if outliers:
        named = ", ".join(f"{member_name(one)} in {one.function}" for one in outliers[:_MEMBERS_NAMED])
        more = f" and {len(outliers) - _MEMBERS_NAMED:,} more" if len(outliers) > _MEMBERS_NAMED else ""
        verb = "differs from its" if len(outliers) == 1 else "differ from their"
        return f"{len(outliers):,} of {plural(processes, 'process')} {verb} peers: {named}{more}."
    if compared == processes:
        return f"None of the {plural(processes, 'process')} stands out from its peers." if processes else ""
    if compared:
        return (
            f"None of {plural(compared, 'process')} stands out from its peers; "
            f"{processes - compared:,} more had too few peers or samples to compare."
        )
    if processes < MIN_PEERS:
        return ""
    return f"The processes were not compared: that needs {MIN_PEERS} of one role with enough samples."
