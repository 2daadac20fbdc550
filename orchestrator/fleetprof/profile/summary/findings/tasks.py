"""Findings about suspended asyncio tasks and greenlets."""

from collections.abc import Iterator
from typing import Any

from fleetprof.common.text import plural
from fleetprof.model.codes import FindingCode
from fleetprof.model.summary import Finding
from fleetprof.profile.fleet.members import member_name
from fleetprof.profile.frames.idle import is_idle_stack
from fleetprof.profile.frames.location import describe_frame, own_frame
from fleetprof.profile.model import Process, Profile, TaskStack
from fleetprof.profile.summary.findings.context import Context
from fleetprof.profile.summary.findings.idle import is_idle
from fleetprof.profile.tasks.groups import count_of, waiting_in
from fleetprof.profile.tasks.waits import Wait, is_in_request

_MANY = 5
_GROUPS_NAMED = 2
_CYCLE_NAMED = 4
_PLACES_REPORTED = 3
# Tasks that are past a lock share one of the waiter's innermost application functions.
_SHARED_CALLERS = 2


def _where(profile: Profile, process: Process, others: int = 0) -> str:
    """Opens a sentence about one member of a batch."""
    more = f" (and in {plural(others, 'other process')})" if others else ""
    return f"In {member_name(process, with_pid=True)}{more}: " if len(profile.processes) > 1 else ""


def _evidence(tasks: TaskStack, wait: Wait, count: int) -> dict[str, Any]:
    return {**wait.place._asdict(), "type": tasks.type, "count": count, "waits_in": wait.function}


def task_deadlocks(context: Context) -> Iterator[Finding]:
    profile = context.profile
    stuck = [(process, groups) for process in profile.processes if (groups := _deadlocked(context, process))]
    for process, groups in stuck[:1]:
        named = [
            f"{count_of(count, tasks.type)} in {describe_frame(wait.place)}" for tasks, wait, count in groups
        ]
        if any(tasks.deadlocked for tasks, _, _ in groups):
            is_alone = sum(count for _, _, count in groups) == 1
            how = "waits for a lock that it holds" if is_alone else "wait for each other, in a cycle"
        else:
            how = "wait for locks, and no other task is left to release one"
        subject = " and ".join(named[:_CYCLE_NAMED])
        yield Finding(
            code=FindingCode.POSSIBLE_DEADLOCK,
            detail=f"{_where(profile, process, len(stuck) - 1)}Possible deadlock: {subject} {how}.",
            evidence={
                "node_id": process.node_id,
                "pid": process.pid,
                "processes": len(stuck),
                "tasks": [_evidence(*group) for group in groups],
            },
            next_step=context.commands.capture("stacks", process),
        )


def _deadlocked(context: Context, process: Process) -> list[tuple[TaskStack, Wait, int]]:
    groups = context.tasks.of(process)
    if cycle := [(tasks, wait, tasks.deadlocked) for tasks, wait in groups if tasks.deadlocked]:
        return cycle
    # A lock that was taken without `with` has no known holder.
    rest = [(tasks, wait, tasks.count) for tasks, wait in groups if not tasks.awaits]
    at_locks = all(wait.primitive == "lock" for _, wait, _ in rest)
    several_locks = any(tasks.lock_waiters < sum(count for _, _, count in rest) for tasks, _, _ in rest)
    is_moving = any(thread.loop and thread.loop.blocked + thread.loop.slow for thread in process.threads)
    is_running = any(thread.dump and thread.dump.active for thread in process.threads)
    # A task that was not read, or that a filter has left out, may be the one to release a lock.
    is_whole = not (process.failed_reads or context.profile.narrowed)
    return rest if at_locks and several_locks and is_whole and not (is_moving or is_running) else []


def tasks_waiting(context: Context) -> Iterator[Finding]:
    profile = context.profile
    places: dict[Wait, list[tuple[int, Process, TaskStack]]] = {}
    for process in profile.processes:
        for tasks, wait, count in _queues(context, process):
            places.setdefault(wait, []).append((count, process, tasks))
    for members in places.values():
        members.sort(key=lambda member: -member[0])
    for wait, members in sorted(places.items(), key=lambda place: -place[1][0][0])[:_PLACES_REPORTED]:
        count, process, tasks = members[0]
        detail = _where(profile, process, len(members) - 1) + waiting_in(tasks.count, tasks.type, wait)
        detail += (
            f", and {count - tasks.count:,} more for the same {wait.primitive}."
            if count > tasks.count
            else "."
        )
        past = _past(context, process, tasks) if wait.is_contended else []
        if not wait.is_contended:
            detail += " The process used almost no CPU meanwhile."
        for other, other_wait, number in past[:_GROUPS_NAMED]:
            verbs = (
                ("holds it, and waits", "hold it, and wait")
                if tasks.holders
                else ("is past it, and waits", "are past it, and wait")
            )
            detail += f" {count_of(number, other.type)} {verbs[number > 1]} in {other_wait}."
        yield Finding(
            code=FindingCode.TASKS_WAITING,
            detail=detail,
            evidence={
                "node_id": process.node_id,
                "pid": process.pid,
                "processes": len({id(member) for _, member, _ in members}),
                **_evidence(tasks, wait, count),
                "past": [_evidence(*group) for group in past],
            },
            next_step=context.commands.capture("stacks", process)
            if profile.tasks
            else context.commands.capture("wall", process, tasks=True),
        )


def _queues(context: Context, process: Process) -> Iterator[tuple[TaskStack, Wait, int]]:
    """The largest group at each lock that many wait for. Or, if no CPU is used, the most requests."""
    groups, seen = context.tasks.of(process), set()
    for tasks, wait in groups:
        # Each waiter of a pool has an event or a future of its own.
        count = tasks.lock_waiters if tasks.lock and wait.primitive != "pool" else tasks.count
        lock = (tasks.lock, count, *tasks.holders) if count > tasks.count else wait
        if wait.is_contended and count >= _MANY and lock not in seen:
            seen.add(lock)
            yield tasks, wait, count
    if not seen and is_idle(process) and not any(t.loop and t.loop.blocked for t in process.threads):
        requests = [
            (tasks, wait, tasks.count) for tasks, wait in groups if wait.in_request and not tasks.awaits
        ]
        # A quiet service always has a few requests in flight, and they are not the same ones.
        least = _MANY if _got_work_done(context.profile, process) else 1
        yield from (request for request in requests[:1] if request[2] >= least)


def _got_work_done(profile: Profile, process: Process) -> bool:
    """Whether a thread was sampled in a request or in the application's code, and didn't stay there."""
    for thread in () if profile.tasks else process.threads:
        stacks = [profile.frames_of(stack) for stack in {run.stack for run in thread.runs}]
        if profile.kind == "wall" and len(stacks) < 2:
            continue
        at_work = (stack for stack in stacks if not is_idle_stack(stack))
        if any(is_in_request(stack) or own_frame(stack, profile.packages) for stack in at_work):
            return True
    return False


def _past(context: Context, process: Process, waiters: TaskStack) -> list[tuple[TaskStack, Wait, int]]:
    """The holders of the lock or, if none is known, the tasks that have got further in the same function."""
    profile, every = context.profile, process.tasks or []
    if waiters.holders:
        held = [(every[index], count) for index, count in waiters.holders]
        return [(tasks, wait, count) for tasks, count in held if (wait := context.tasks.wait(tasks))]
    own = [frame for frame in profile.frames_of(waiters.stack) if profile.is_application(frame.file)]
    for caller in own[::-1][:_SHARED_CALLERS]:
        if past := [
            (tasks, wait, tasks.count)
            for tasks, wait in context.tasks.of(process)
            if not wait.is_contended
            and any(f[:2] == caller[:2] and f.line >= caller.line for f in profile.frames_of(tasks.stack))
        ]:
            return past
    return []
