"""Findings about the ranks of a distributed job."""

import re
from collections import defaultdict
from collections.abc import Iterator

from fleetprof.common.text import capitalized, plural
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.profile.findings.context import Context, Found
from fleetprof.profile.fleet.members import member_name, rank_names, rank_of
from fleetprof.profile.fleet.rank_waits import RankGraph
from fleetprof.profile.fleet.ranks import CollectiveWait, collective_wait, describe_loader_wait, jobs_in
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.meaning.progress import is_working
from fleetprof.profile.model import ProfiledProcess

_CALLS_NAMED = 3
_RANKS_NAMED = 3
_WITH_A_PEER = re.compile("send|recv|p2p", re.IGNORECASE)


def collective_mismatch(context: Context) -> Iterator[Found]:
    profile = context.profile
    if profile.kind not in DUMP_KINDS:
        return
    for job in jobs_in(profile).values():
        # Where groups are read, the graph of waits tells what is wrong from what only differs.
        if (graph := RankGraph(profile, job)).waits and not graph.has_one_full_meeting:
            continue
        waits: dict[CollectiveWait, list[tuple[int, ProfiledProcess]]] = defaultdict(list)
        for rank, process in job:
            is_compared = not (rank in graph.passing or is_working(profile, process))
            if is_compared and (wait := collective_wait(profile, process)):
                waits[wait].append((rank, process))
        # The stages of a pipeline rightly send and receive in different places.
        if len(waits) < 2 or all(_WITH_A_PEER.search(wait.collective) for wait in waits):
            continue
        ordered = sorted(waits.items(), key=lambda item: len(item[1]))
        calls = [_call(wait, list(waits)) for wait, _ in ordered]
        clauses = [
            f"{rank_names(rank for rank, _ in ranks)} in {call}"
            for call, (_, ranks) in zip(calls, ordered, strict=True)
        ]
        if len(clauses) > _CALLS_NAMED:
            others = plural(len(clauses) - _CALLS_NAMED, "more place")
            clauses[_CALLS_NAMED - 1 : -1] = [f"others in {others}"]
        names = {wait.collective for wait in waits}
        how = "in different collectives" if len(names) > 1 else "in one collective from different lines"
        yield Found(
            code=FindingCode.COLLECTIVE_MISMATCH,
            detail=f"Ranks wait {how}: {'; '.join(clauses)}. The ranks of one group must make the same calls "
            "in the same order.",
            evidence={
                "calls": [
                    {
                        "collective": wait.collective,
                        "callers": [frame._asdict() for frame in reversed(wait.callers)],
                        "ranks": [rank for rank, _ in ranks],
                    }
                    for wait, ranks in ordered[:100]
                ]
            },
            next_step=context.steps.capture("stacks", ordered[0][1][0][1], repeat=3, interval=5),
        )


def _call(wait: CollectiveWait, waits: list[CollectiveWait]) -> str:
    """Names the innermost caller that not all the others have."""
    shared = set(wait.callers).intersection(*(other.callers for other in waits))
    caller = next((frame for frame in reversed(wait.callers) if frame not in shared), None)
    caller = caller or next(reversed(wait.callers), None)
    return wait.collective + (f", called from {describe_frame(caller)}" if caller else "")


def waits_for_loader(context: Context) -> Iterator[Found]:
    waits = context.loader_waits
    for wait in waits[:_RANKS_NAMED]:
        name = member_name(wait.rank, with_pid=True)
        detail = f"{capitalized(name)} {describe_loader_wait(wait, describe_frame(wait.place))}."
        if wait.others:
            detail += f" {wait.others:,} more of its loaders {'is' if wait.others == 1 else 'are'} busy too."
        if wait is waits[:_RANKS_NAMED][-1] and (rest := waits[_RANKS_NAMED:]):
            detail += f" This is also true of {plural(len(rest), 'other process')}."
        loader = ProfiledProcess(node_id=wait.rank.node_id, pid=wait.loader_pid)
        yield Found(
            code=FindingCode.WAITS_FOR_LOADER,
            detail=detail,
            evidence={
                "node_id": wait.rank.node_id,
                "pid": wait.rank.pid,
                "rank": rank_of(wait.rank.labels),
                "loader": {"pid": wait.loader_pid, **wait.place._asdict()},
            },
            next_step=context.steps.capture("wall", loader),
        )
