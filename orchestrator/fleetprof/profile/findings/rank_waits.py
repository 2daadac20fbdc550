"""Findings about the ranks that others wait for."""

from collections.abc import Iterator

from fleetprof.common.amounts import format_wait
from fleetprof.common.text import capitalized
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.profile.findings.context import Context, Found
from fleetprof.profile.fleet.members import main_first, member_name, rank_names
from fleetprof.profile.fleet.rank_waits import RankGraph, Verdict
from fleetprof.profile.fleet.ranks import jobs_in
from fleetprof.profile.frames.location import describe_exception, describe_frame
from fleetprof.profile.meaning.classify import classify, place_of
from fleetprof.profile.meaning.known_frames import roles
from fleetprof.profile.meaning.progress import sign_of_progress
from fleetprof.profile.model import Profile, ProfiledProcess

# A shorter wait for a rank that is elsewhere, or was not chosen, may be a part of each step.
_LONG_SECONDS, _MAY_BE_NORMAL = 10.0, ("elsewhere", "absent")
_ROOTS_NAMED = 2


def ranks_waiting(context: Context) -> Iterator[Found]:
    profile = context.profile
    for job in jobs_in(profile).values() if profile.kind in DUMP_KINDS else ():
        if job[1:] and any(process.membership for _, process in job):
            graph = RankGraph(profile, job)
            for verdict in graph.verdicts():
                found = _found(context, graph, verdict)
                # A rank that goes from call to call, as a pipeline's stage does, is only taking its turn.
                is_turn = not found.fault and graph.passing.issuperset(verdict.roots)
                if not is_turn and (verdict.cause != "absent" or context.whole_job):
                    yield found


def _found(context: Context, graph: RankGraph, verdict: Verdict) -> Found:
    cause, roots, victims = verdict
    named = [_state(context.profile, graph, verdict, rank) for rank in roots[:_ROOTS_NAMED]]
    named += [f"{len(roots) - _ROOTS_NAMED:,} more are like them"] if roots[_ROOTS_NAMED:] else []
    seconds = max(graph.waits[rank].seconds for rank in victims or roots)
    detail, is_fault = (
        capitalized("; ".join(named)) + ".",
        cause not in _MAY_BE_NORMAL or seconds >= _LONG_SECONDS,
    )
    if victims:
        who = f"{capitalized(rank_names(victims))} wait{'' if victims[1:] else 's'}"
        calls = " or ".join(sorted({graph.waits[rank].wait.collective for rank in victims}))
        waited = format_wait(seconds, is_exact=False)
        detail += f" {who} for {'them' if roots[1:] else 'it'} in {calls}, for {waited}."
    if cause in ("cycle", "mismatch"):
        detail += (
            " They are deadlocked: ranks must make the same calls on the same groups, in the same order."
        )
    elif not is_fault:
        detail += " A long step looks the same."
    evidence: dict[str, object] = {"cause": cause, "roots": roots, "victims": victims, "seconds": seconds}
    root = graph.processes.get(roots[0])
    step = context.steps.capture("stacks", root, repeat=3, interval=5) if root else None
    certainty = "certain" if cause in ("failed", "stopped") else "likely"
    return Found(FindingCode.RANKS_WAITING, detail, evidence, step, is_fault, certainty)


def _state(profile: Profile, graph: RankGraph, verdict: Verdict, rank: int) -> str:
    if not (process := graph.processes.get(rank)):
        return f"rank {rank} is not among the dumps, and may be dead"
    name = member_name(process, with_pid=True)
    if verdict.cause == "stopped":
        return f"{name} is stopped by {'a signal' if process.stopped == 'signal' else 'a debugger'}"
    if wait := graph.waits.get(rank):
        call, callers = wait.call, wait.wait.callers
        group = f"on the group {call.group} of {rank_names(call.ranks)}"
        where = f", called from {describe_frame(callers[-1])}" if callers else ""
        other = f"with rank {call.peer}" if call.peer is not None else group
        return f"{name} is in {wait.wait.collective} {other}{where}{_others(graph, verdict)}"
    return f"{name} {_activity(profile, process)}"


def _others(graph: RankGraph, verdict: Verdict) -> str:
    """Where a rank that it needs waits for it instead."""
    root, *more = verdict.roots
    needed = set(graph.waits[root].call.ranks).intersection(verdict.victims)
    calls = {rank: graph.waits[rank].call for rank in sorted(needed) if verdict.cause == "cycle" and not more}
    for rank, call in calls.items():
        if call.peer is None and root in call.ranks:
            return f", but rank {rank} is on the group {call.group} of {rank_names(call.ranks)}"
    return ""


def _activity(profile: Profile, process: ProfiledProcess) -> str:
    dumps = [thread.dump for thread in main_first(profile, process) if thread.dump]
    if failed := next((dump for dump in dumps if dump.has_failed), None):
        labels = profile.labels_of(failed.stack)
        return f"has failed with {describe_exception(labels.exception, labels.raised_at)}, but has not exited"
    if not dumps:
        return "has no thread that was read"
    stack = profile.frames_of(dumps[0].stack)
    return f"is in {place_of(stack, classify(stack, profile.packages), profile.packages)}"


def waits_for_device(context: Context) -> Iterator[Found]:
    """Under NCCL a rank returns from a collective at once, and spins later, when it needs the result."""
    profile, places = context.profile, dict[str, list[ProfiledProcess]]()
    for process in profile.processes if profile.kind in DUMP_KINDS else ():
        for thread in main_first(profile, process)[:1]:
            stack = profile.frames_of(thread.dump.stack) if thread.dump else []
            has_stayed = thread.progress and not sign_of_progress(profile, process, thread)
            if stack and "device" in roles(stack[-1]) and has_stayed:
                places.setdefault(str(place_of(stack, classify(stack), profile.packages)), []).append(process)
    for place, processes in sorted(places.items(), key=lambda item: len(item[1]))[:_ROOTS_NAMED]:
        seconds = min(process.watched_seconds for process in processes)
        who = (
            member_name(processes[0], with_pid=True)
            if len(processes) == 1
            else f"{len(processes):,} processes"
        )
        yield Found(
            FindingCode.WAITS_FOR_DEVICE,
            f"{capitalized(who)} waited for the GPU for all of {seconds:.1f} s, in {place}. "
            "A collective that another rank has not joined looks like this, and so does a long kernel.",
            {"processes": len(processes), "seconds": seconds},
            context.steps.capture("stacks", processes[0], repeat=3, interval=5),
            fault=seconds >= _LONG_SECONDS,
            certainty="likely",
        )
