"""The hang report of a dump of many processes."""

from collections import defaultdict

from fleetprof.model.codes import FindingCode
from fleetprof.model.summary import Finding, Frame, Group, Member, Outlier, Summary
from fleetprof.profile.findings.context import Context
from fleetprof.profile.fleet.groups import group_stacks
from fleetprof.profile.fleet.headline import groups_headline
from fleetprof.profile.fleet.members import rank_names, rank_of
from fleetprof.profile.fleet.ranks import describe_loader_wait, missing_ranks, ranks_in
from fleetprof.profile.fleet.tasks import where_most_wait
from fleetprof.profile.fleet.tree import rank_tree
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.frames.native import is_native_frame
from fleetprof.profile.meaning.progress import is_working
from fleetprof.profile.samples import StackFrame


def add_hang_report(summary: Summary, context: Context, *, has_fault: bool) -> None:
    """`has_fault` means that the caller will open the headline with a fault of its own. Ordinary groups
    then add nothing to it.
    """
    profile = context.profile
    groups, outliers = group_stacks(profile)
    verdicts = _with_code(summary, FindingCode.RANKS_WAITING)
    calls = [call for _, thread in profile.threads() if thread.dump and (call := thread.dump.group_call)]
    has_subgroups = any(each.membership and each.membership.has_subgroups for each in profile.processes)
    if any(has_subgroups or call.peer is not None for call in calls):
        outliers = _roots_among(outliers, groups, verdicts)
    loaders = context.loader_waits
    waits = {(wait.rank.node_id, wait.rank.pid): wait for wait in loaders}
    joined = set()
    for outlier in outliers:
        if wait := waits.get((outlier.node_id, outlier.pid)):
            outlier.detail += f" It {describe_loader_wait(wait, describe_frame(wait.place))}."
            joined.add((outlier.node_id, wait.loader_pid))
    summary.groups = groups
    summary.outliers = [outlier for outlier in outliers if (outlier.node_id, outlier.pid) not in joined]
    summary.tree = rank_tree(profile, {(outlier.node_id, outlier.pid) for outlier in outliers})
    summary.missing_ranks = missing_ranks(profile, summary.missing) if context.whole_job else []
    if summary.movement:
        unanswered = [Member(node_id=each.node_id, pid=each.pid) for each in summary.missing if each.pid]
        summary.movement.unknown[:0] = unanswered

    sentences = [finding.detail for finding in verdicts[:1]]
    if summary.missing_ranks and not any(each.evidence["cause"] == "absent" for each in verdicts):
        verb = "is" if len(summary.missing_ranks) == 1 else "are"
        sentences.append(
            f"Missing: {rank_names(summary.missing_ranks)} {verb} not among the selected processes."
        )
    for finding in _with_code(summary, FindingCode.COLLECTIVE_MISMATCH)[:1]:
        calls = finding.evidence["calls"]
        caller = "".join(f", under {frame['function']}" for frame in calls[0]["callers"][:1])
        sentences.append(
            f"Mismatched collectives: {rank_names(calls[0]['ranks'])} in {calls[0]['collective']}{caller}."
        )
    if loaders and not joined:
        sentences.append(_with_code(summary, FindingCode.WAITS_FOR_LOADER)[0].detail)
    if not (outliers or has_fault) and (tasks := where_most_wait(context.graphs)):
        # The thread of an event loop looks idle whatever its tasks wait for.
        sentences.append(tasks)
    ranks = [process for _, process in ranks_in(profile)]
    all_work = len(ranks) > 1 and all(is_working(profile, process) for process in ranks)
    if all_work and not (outliers or has_fault or sentences):
        # The ranks are making progress, so their momentary stacks are not worth comparing.
        sentences.append(
            f"No rank looks stuck: all {len(ranks):,} made progress while they were watched. "
            "To find a slow one, take a wall profile."
        )
    elif (outliers or not has_fault) and not (verdicts and not joined):
        sentences.append(groups_headline(groups, loaders if joined else [], has_fault=bool(sentences)))
    summary.headline = " ".join(sentences).strip()
    _show_native_frames(summary)


def _roots_among(outliers: list[Outlier], groups: list[Group], verdicts: list[Finding]) -> list[Outlier]:
    """In subgroups or a pipeline, ranks rightly differ. One is odd only if it is the root of a fault."""
    roots = {rank for each in verdicts if each.fault for rank in each.evidence["roots"]}

    def stays_odd(member: Member) -> bool:
        rank = rank_of(member.labels)
        return rank is None or rank in roots

    for group in groups:
        group.odd = group.odd and all(map(stays_odd, group.members))
    return list(filter(stays_odd, outliers))


def _show_native_frames(summary: Summary) -> None:
    """Groups are formed without native frames, and then show those of their first member."""
    groups_of = defaultdict(list)
    for group in summary.groups:
        groups_of[group.members[0].node_id, group.members[0].pid, group.thread].append(group)
    for thread in summary.threads:
        for group in groups_of.get((thread.node_id, thread.pid, thread.name), ()):
            frames = [StackFrame(each.function, each.file, each.line) for each in thread.frames]
            in_python = [frame[:2] for frame in frames if not is_native_frame(frame)]
            if len(in_python) < len(frames) and in_python == [(f.function, f.file) for f in group.frames]:
                group.frames = [Frame(**frame._asdict()) for frame in frames]


def _with_code(summary: Summary, code: FindingCode) -> list[Finding]:
    return [finding for finding in summary.findings if finding.code == code]
