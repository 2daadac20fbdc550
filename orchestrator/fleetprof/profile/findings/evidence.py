"""The `evidence` of findings about waits. Scripts read these fields, so none may be renamed or removed."""

from collections.abc import Mapping
from typing import Literal, NotRequired, TypedDict

from fleetprof.profile.meaning.wait_graph import Party

_MAX_LISTED = 100
Cause = Literal["cycle", "locks", "self", "stuck_holder", "owner_exited", "fork", "full_pipe"]


class Waiter(TypedDict):
    """A thread, or a group of tasks."""

    function: str
    file: str
    line: int
    type: str
    count: int
    waits_in: str
    pid: int
    # These are None for tasks.
    thread_id: int | None
    name: str | None
    holder: int | None


class ThreadDeadlock(TypedDict):
    cause: Cause
    seconds: float
    threads: int
    blocked: list[Waiter]
    cycle: list[int]
    child: NotRequired[dict[str, object]]


class TaskDeadlock(TypedDict):
    tasks: list[Waiter]


class Queue(Waiter):
    """The fields of `Waiter` describe the largest group of waiters, but `count` covers all groups."""

    waits_for: str
    threads: list[Waiter]
    # The holders or, if none is known, the threads and tasks that are past the point of waiting.
    past: list[Waiter]


def queue(
    first: Party, type: str, victims: Mapping[Party, int], past: Mapping[Party, int], pid: int
) -> Queue:
    [where] = waiters({first: sum(victims.values())}, pid)
    threads = waiters({party: 1 for party in victims if party.thread}, pid)
    return Queue(**where, waits_for=type, threads=threads, past=waiters(past, pid))


def waiters(parties: Mapping[Party, int], pid: int) -> list[Waiter]:
    return [
        Waiter(
            function=party.place.frame.function,
            file=party.place.frame.file,
            line=party.place.frame.line,
            type=party.tasks.type if party.tasks else "thread",
            count=count,
            waits_in=party.place.call or party.place.frame.function,
            pid=pid,
            thread_id=party.thread.thread_id if party.thread else None,
            name=party.thread.name if party.thread else None,
            holder=party.thread.lock.holder if party.thread and party.thread.lock else None,
        )
        for party, count in list(parties.items())[:_MAX_LISTED]
    ]
