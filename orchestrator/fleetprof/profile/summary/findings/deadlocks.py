"""The finding `possible_deadlock`: on locks, or on a child's full pipe."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice, zip_longest

from fleetprof.common.text import capitalized, plural, shorten
from fleetprof.model.codes import FindingCode
from fleetprof.model.summary import Finding
from fleetprof.profile.fleet.members import member_name, thread_name
from fleetprof.profile.frames.deadlock import MIN_BLOCKED_SECONDS, blocked_threads, holder_of, lock_cycle
from fleetprof.profile.frames.location import describe_frame, own_frame
from fleetprof.profile.model import Frame, Process, Profile, Thread
from fleetprof.profile.summary.findings.context import Context

_PROCESSES_NAMED = 5
_THREADS_NAMED = 3
_STREAMS = {1: "its stdout", 2: "its stderr"}


def possible_deadlocks(context: Context) -> list[Finding]:
    found = [each for process in context.profile.processes if (each := list(_findings(context, process)))]
    alike: dict[frozenset[str], list[list[Finding]]] = defaultdict(list)
    for findings in found:
        alike[frozenset(thread["function"] for thread in findings[0].evidence["blocked"])].append(findings)
    # One process of each kind comes first, so that many equal deadlocks can't hide a different one.
    in_turn = [findings for turn in zip_longest(*alike.values()) for findings in turn if findings]
    for group in alike.values():
        for finding in chain.from_iterable(group):
            finding.evidence |= {"processes": len(found), "alike": len(group)}
    shown = list(chain.from_iterable(in_turn[:_PROCESSES_NAMED]))
    if rest := found[_PROCESSES_NAMED:]:
        shown[-1].detail += f" {plural(len(rest), 'other process')} may be deadlocked too."
    return shown


def _findings(context: Context, process: Process) -> Iterator[Finding]:
    profile = context.profile
    if blocked := blocked_threads(profile, process):
        cycle = lock_cycle(process, blocked)
        cause, detail = (
            ("cycle", _cycle(profile, cycle, blocked)) if cycle else _locks(profile, process, blocked)
        )
        threads = [*cycle, *(thread for thread in blocked if thread not in cycle)]
        yield _finding(context, process, threads, cause, detail, cycle=[thread.thread_id for thread in cycle])
    for thread in process.threads if process.watched_seconds >= MIN_BLOCKED_SECONDS else ():
        if pipe := thread.full_pipe:
            child = f"pid {pipe.pid}" + (f" ({shorten(pipe.command, 60)})" if pipe.command else "")
            stream = _STREAMS.get(pipe.descriptor, f"descriptor {pipe.descriptor}")
            detail = (
                f"{thread_name(thread)} waits in {_where(profile, thread)} for its child, {child}, which is "
                f"blocked writing to a full pipe, {stream}. Read the pipe first, as `communicate()` does."
            )
            yield _finding(context, process, [thread], "full_pipe", detail, child=pipe.model_dump())
            return


def _finding(
    context: Context, process: Process, threads: list[Thread], cause: str, detail: str, **evidence: object
) -> Finding:
    profile = context.profile
    name = member_name(process, with_pid=True) if len(profile.processes) > 1 else f"pid {process.pid}"
    # First see whether it lasts. Then native frames show which call each thread is blocked in.
    flags = {"repeat": 3, "interval": 5}
    if process.dumps > 1 or cause == "cycle":
        flags = {"native": True}
        detail += " Native frames show the blocked calls, but taking them pauses the process."
    return Finding(
        code=FindingCode.POSSIBLE_DEADLOCK,
        detail=f"{capitalized(name)} {'is' if cause == 'cycle' else 'may be'} deadlocked: {detail}",
        evidence={
            "node_id": process.node_id,
            "pid": process.pid,
            "threads": len(process.threads),
            "cause": cause,
            "seconds": process.watched_seconds,
            "blocked": [
                {
                    "thread_id": thread.thread_id,
                    "name": thread.name,
                    **_place(profile, thread)._asdict(),
                    "holder": thread.lock.holder if thread.lock else None,
                }
                for thread in threads[:100]
            ],
            **evidence,
        },
        next_step=context.commands.capture("stacks", process, **flags),
    )


def _place(profile: Profile, thread: Thread) -> Frame:
    assert thread.dump
    stack = profile.frames_of(thread.dump.stack)
    return own_frame(stack, profile.packages) or stack[-1]


def _where(profile: Profile, thread: Thread) -> str:
    return describe_frame(_place(profile, thread))


def _cycle(profile: Profile, cycle: list[Thread], blocked: list[Thread]) -> str:
    links = [
        f"{thread_name(thread)} waits in {_where(profile, thread)} for a lock that {thread_name(owner)} holds"
        for thread, owner in zip(cycle, [*cycle[1:], cycle[0]], strict=True)
    ]
    rest = len(blocked) - len(cycle)
    return "; ".join(links) + "." + (f" {plural(rest, 'more thread')} stayed blocked too." if rest else "")


def _locks(profile: Profile, process: Process, blocked: list[Thread]) -> tuple[str, str]:
    """The cause, for the evidence, and its description."""
    by_place: dict[Frame, list[Thread]] = {}
    # Those that hold a lock are the likely cause. The others only queue behind them.
    for thread in sorted(blocked, key=lambda thread: not (thread.lock and thread.lock.holds_another)):
        by_place.setdefault(_place(profile, thread), []).append(thread)
    places = [
        f"{thread_name(threads[0])}{f' and {len(threads) - 1:,} more' if threads[1:] else ''} "
        f"in {describe_frame(place)}"
        for place, threads in islice(by_place.items(), _THREADS_NAMED)
    ]
    during = f" for {process.watched_seconds:.1f} s" if process.watched_seconds else ""
    locks = "a lock" if len(blocked) == 1 else "locks"
    detail = f"{plural(len(blocked), 'thread')} stayed blocked on {locks}{during}: {'; '.join(places)}."
    holders = [(thread, holder_of(process, thread)) for thread in blocked]
    for thread, holder in holders:
        if holder and holder.dump and holder not in blocked:
            holds = "holds" if thread.lock and thread.lock.owner_was_read else "seems to hold"
            name, where = capitalized(thread_name(holder)), _where(profile, holder)
            return "stuck_holder", f"{detail} {name} {holds} the lock, and hasn't moved from {where}."
    if len(blocked) == 1 and holders[0][1] is blocked[0]:
        return "self", f"{detail} It seems to hold that lock already, and a plain Lock can't be taken twice."
    is_gone = any(thread.lock and thread.lock.owner_was_read and not holder for thread, holder in holders)
    # With one blocked thread that holds nothing, no cycle in this process can explain the wait.
    is_alone = len(blocked) == 1 and not holders[0][1] and not _is_shared(profile, blocked[0])
    if process.forked and (is_gone or is_alone):
        return "fork", (
            f"{detail} No thread of this forked process {'holds' if is_gone else 'seems to hold'} the lock. "
            f"If its parent, pid {process.parent_pid}, held it at the fork, it is never released here."
        )
    if is_gone:
        return "owner_exited", f"{detail} The thread that owns the lock has exited without releasing it."
    return "locks", detail


def _is_shared(profile: Profile, thread: Thread) -> bool:
    """Whether the lock is multiprocessing's, which another process may hold."""
    return thread.dump is not None and profile.frames_of(thread.dump.stack)[-1].file.endswith(
        "/synchronize.py"
    )
