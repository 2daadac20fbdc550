"""The finding `possible_deadlock`: a cycle of waits, or waits that no thread seems able to end."""

from collections.abc import Iterator
from typing import NamedTuple

from fleetprof.common.text import shorten
from fleetprof.model.codes import FindingCode
from fleetprof.profile.findings.context import Context, Found
from fleetprof.profile.findings.evidence import Cause, TaskDeadlock, ThreadDeadlock, waiters
from fleetprof.profile.findings.party_wording import Counted, holding, name_of, waiting, why
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.meaning.wait_graph import STUCK_SECONDS, Party, WaitGraph
from fleetprof.profile.model import LockWait

_CYCLE_NAMED, _DEADLOCKS_FOUND = 4, 5
_STREAMS = {1: "its stdout", 2: "its stderr"}
_AWAITED = {"future": "a job that {} runs", "import": "the import of {name}, which {} is running"}


class _Deadlock(NamedTuple):
    cause: Cause
    detail: str
    roots: Counted


def thread_deadlocks(context: Context, graph: WaitGraph) -> Iterator[Found]:
    stuck = {party: 1 for party in graph.threads.values() if _is_stuck_at_lock(graph, party)}
    left = stuck | dict.fromkeys(graph.deadlocked, 1)
    for _ in range(_DEADLOCKS_FOUND):
        stuck = {party: 1 for party in stuck if party in left}
        if not ((cycle := graph.cycle(left)) or stuck):
            break
        verdict = _cycle(graph, cycle) if cycle else _without_cycle(context, graph, stuck)
        # Its victims are the threads whose waits lead to this root. If no holder is known, all stuck ones
        # are.
        blocked = {p: 1 for p in left if not verdict.roots.keys().isdisjoint([p, *graph.path(p.waits_for)])}
        blocked |= stuck if verdict.cause == "locks" else {}
        yield _found(context, graph, verdict, blocked)
        left = {party: 1 for party in left if party not in blocked}
    if graph.process.watched_seconds < STUCK_SECONDS:
        return
    for party in graph.threads.values():
        if party.thread and (pipe := party.thread.full_pipe):
            child = f"pid {pipe.pid}" + (f" ({shorten(pipe.command, 40)})" if pipe.command else "")
            detail = (
                f"The process looks deadlocked: {name_of({party: 1})} waits in "
                f"{describe_frame(party.place.frame)} for a child that is blocked writing to a full pipe: "
                f"{child}, {_STREAMS.get(pipe.descriptor, f'descriptor {pipe.descriptor}')}. "
                "Read the pipe or the queue before waiting for the child."
            )
            yield _found(context, graph, _Deadlock("full_pipe", detail, {party: 1}), {party: 1})


def _found(context: Context, graph: WaitGraph, verdict: _Deadlock, blocked: Counted) -> Found:
    process, (cause, detail, roots) = graph.process, verdict
    victims = {party: 1 for party in blocked if party not in roots}
    detail += f" Victims: {waiting(victims)}." if victims else ""
    evidence = ThreadDeadlock(
        cause=cause,
        seconds=process.watched_seconds,
        threads=len(process.threads),
        blocked=waiters({party: 1 for party in [*roots, *victims] if party in blocked}, process.pid),
        cycle=[party.thread.thread_id for party in roots if party.thread and cause == "cycle"],
    )
    if (thread := next(iter(roots)).thread) and thread.full_pipe:
        evidence["child"] = vars(thread.full_pipe)
    # First see whether it lasts. Then native frames show which call each thread is blocked in.
    step = context.steps.capture("stacks", process, repeat=3, interval=5)
    if cause == "cycle":
        step = context.steps.open()
    elif process.dumps > 1 and not context.native:
        step = context.steps.capture("stacks", process, native=True)
    certainty = "certain" if cause == "cycle" else "likely"
    # Threads that wait for an unknown holder, and hold nothing themselves, are not the cause.
    if all(p in blocked and p.thread and p.thread.lock == LockWait() for p in roots):
        roots, victims = {}, dict(blocked)
    return Found(FindingCode.POSSIBLE_DEADLOCK, detail, evidence, step, True, certainty, roots, victims)


def _is_stuck_at_lock(graph: WaitGraph, party: Party) -> bool:
    """Whether it stayed at a lock under the application's code, and no holder is seen at work."""
    obstacle, lock = party.waits_for, party.thread.lock if party.thread else None
    if not (obstacle and lock and obstacle.type == "lock" and graph.has_stayed(party)):
        return False
    # The holder is guessed from a variable's name, which two locks can share. So a guessed holder never rules
    # out a deadlock.
    others = (each.thread.lock for each in graph.threads.values() if each.thread and each is not party)
    if lock.holds_another and not lock.owner_was_read and any(each and each.holds_another for each in others):
        return True
    if path := graph.path(obstacle):
        return not graph.works(path[-1])
    # A filter may have left a busy holder out.
    return lock.holder is None and (lock.owner_was_read or all(each.stayed for each in obstacle.waiters))


def _cycle(graph: WaitGraph, cycle: list[Party]) -> _Deadlock:
    links = []
    for party, holder in zip(cycle, [*cycle[1:], cycle[0]], strict=True):
        obstacle = party.waits_for
        assert obstacle
        if party is holder and obstacle.type == "lock":
            detail = f"A thread is deadlocked: {waiting({party: 1})} for a lock that it holds already."
            return _Deadlock("self", detail, {party: 1})
        if party in obstacle.holders:
            what = "jobs that are queued in that same pool" if obstacle.type == "executor" else "more of it"
            detail = f"{holding(graph, obstacle, obstacle.holders)}, for {what}. They are deadlocked."
            return _Deadlock("cycle", detail, obstacle.holders)
        name = obstacle.resource.name if obstacle.resource else ""
        awaited = _AWAITED.get(obstacle.type, "a {type} that {} holds")
        awaited = awaited.format(name_of({holder: 1}), name=name, type=obstacle.type)
        links.append(f"{name_of({party: 1})} waits in {describe_frame(party.place.frame)} for {awaited}")
    return _Deadlock("cycle", f"Threads are deadlocked: {'; '.join(links)}.", dict.fromkeys(cycle, 1))


def _without_cycle(context: Context, graph: WaitGraph, stuck: Counted) -> _Deadlock:
    process, during = graph.process, f"{graph.process.watched_seconds:.1f} s"
    for obstacle in (party.waits_for for party in stuck if party.waits_for):
        if (path := graph.path(obstacle)) and path[-1] not in stuck:
            detail = f"{holding(graph, obstacle, obstacle.holders)}. It hasn't moved for {during}."
            detail += why(context.peers, graph, {path[-1]: 1})
            return _Deadlock("stuck_holder", detail, {path[-1]: 1})
    locks = {party: party.thread.lock for party in stuck if party.thread and party.thread.lock}
    # Those that hold a lock are the likely cause. The others only queue behind them.
    roots = {party: 1 for party, lock in locks.items() if lock.holds_another} or stuck
    detail = f"The process may be deadlocked: for {during}, {waiting(roots, 'stayed blocked on a lock')}."
    first = next(iter(stuck))
    holders = first.waits_for.holders if first.waits_for else {}
    if len(stuck) == 1 and first in holders:
        return _Deadlock("self", f"{detail} It seems to hold that lock already.", roots)
    is_gone = any(lock.owner_was_read and lock.holder is None for lock in locks.values())
    # No cycle in this process explains one blocked thread that holds nothing. But a lock of multiprocessing,
    # which has a frame of its own, may be held by another process.
    if process.forked and (is_gone or (len(stuck) == 1 and not holders and first.meaning.depth is None)):
        detail += f" No thread of this forked process {'holds' if is_gone else 'seems to hold'} the lock."
        detail += f" If its parent, pid {process.parent_pid}, held it at the fork, it is never released here."
        return _Deadlock("fork", detail, roots)
    if is_gone:
        return _Deadlock("owner_exited", f"{detail} The lock's owner has exited without releasing it.", roots)
    return _Deadlock("locks", detail, roots)


def task_deadlocks(context: Context, graph: WaitGraph) -> Iterator[Found]:
    stuck = {party: party.tasks.deadlocked for party in graph.tasks if party.tasks and party.tasks.deadlocked}
    how = "wait for each other, in a cycle" if sum(stuck.values()) > 1 else "waits for a lock that it holds"
    opening, certainty = "Tasks are deadlocked", "certain"
    if not stuck:
        stuck, how = _all_at_locks(graph), "wait for locks, and no other task is left to release one"
        opening, certainty = "Tasks may be deadlocked", "likely"
    if stuck:
        named = [f"{name_of({each: n})} in {describe_frame(each.place.frame)}" for each, n in stuck.items()]
        detail = f"{opening}: {' and '.join(named[:_CYCLE_NAMED])} {how}."
        evidence = TaskDeadlock(tasks=waiters(stuck, graph.process.pid))
        step = context.steps.capture("stacks", graph.process)
        yield Found(FindingCode.POSSIBLE_DEADLOCK, detail, evidence, step, True, certainty, stuck)


def _all_at_locks(graph: WaitGraph) -> dict[Party, int]:
    """A lock that was taken without `with` has no known holder, so the graph shows no cycle."""
    process = graph.process
    rest = {p: p.count for p in graph.tasks if p.tasks and not p.tasks.awaits and p.meaning.wait != "work"}
    at_locks = all(party.meaning.wait == "lock" and party.stayed in (None, party.count) for party in rest)
    several = any(party.tasks and party.tasks.lock_waiters < sum(rest.values()) for party in rest)
    is_held = any(thread.loop and thread.loop.blocked + thread.loop.slow for thread in process.threads)
    is_running = any(thread.dump and thread.dump.active for thread in process.threads)
    # A task that was not read, or that a filter has left out, may be the one to release a lock.
    is_whole = not (process.failed_reads or graph.profile.narrowed)
    return rest if at_locks and several and is_whole and not (is_held or is_running) else {}
