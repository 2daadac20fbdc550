"""Findings about threads and tasks that wait for something, and about those that hold it."""

from collections.abc import Iterator
from statistics import fmean

from fleetprof.common.text import capitalized, plural
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.profile.findings.evidence import Queue, waiters
from fleetprof.profile.findings.parties import by_place, functions_of, holding, waiting
from fleetprof.profile.findings.rule import Context, Found
from fleetprof.profile.meaning.application import is_in_request, own_frame
from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.meaning.idle import uses_no_cpu
from fleetprof.profile.meaning.wait_graph import QUEUE_TASKS, Obstacle, WaitGraph, has_workers

# Of a thread's time.
_WAITING_SHARE = 0.3
# Outside a request, a shorter wait for a job or a server is ordinary. Three dumps take this long.
_LONG_SECONDS = 1.9
_LOCKS = ("lock", "pool", "import")
_AWAITED = {"lock": " for a lock", "pool": " for a free connection", "executor": " for a free thread"}


def queues(context: Context, graph: WaitGraph) -> Iterator[Found]:
    for obstacle in graph.obstacles:
        of_tasks = any(party.tasks for party in obstacle.waiters)
        if obstacle is not graph.gil and (_holds_tasks if of_tasks else _holds_threads)(graph, obstacle):
            yield _found(context, graph, obstacle, of_tasks)


def _holds_threads(graph: WaitGraph, obstacle: Obstacle) -> bool:
    parties = [party for party in obstacle.waiters if party.in_request or graph.runs_own_code(party)]
    stayed = list(filter(graph.has_stayed, parties))
    in_request = any(party.in_request for party in parties)
    if obstacle.is_contended and (obstacle.type in _LOCKS or in_request or parties[1:]):
        is_only_reading = graph.profile.kind in DUMP_KINDS and obstacle.type in _LOCKS
        is_often = any(party.share >= _WAITING_SHARE for party in obstacle.waiters)
        is_unwatched = is_only_reading and any(party.stayed is None for party in parties)
        return bool(stayed) or is_often or is_unwatched or graph.has_lasting_queue(obstacle)
    if obstacle.type == "executor" and any(p.in_request and graph.has_stayed(p) for p in obstacle.holders):
        return True
    if not stayed or any(party.in_request and not party.is_relay for party in stayed):
        return bool(stayed)
    path = graph.path(obstacle)
    if not path and obstacle.type in ("result", "future", "semaphore"):
        return not has_workers(party.stack for party in graph.threads.values())
    is_known = not graph.works(path[-1]) if path else obstacle.type in ("reply", "room")
    return is_known and graph.process.watched_seconds >= _LONG_SECONDS


def _holds_tasks(graph: WaitGraph, obstacle: Obstacle) -> bool:
    parties, path, process = obstacle.waiters, graph.path(obstacle), graph.process
    in_request = any(party.in_request and not party.is_relay for party in parties)
    if obstacle.is_contended or (obstacle.type == "item" and in_request):
        count = max([obstacle.count, *(p.tasks.lock_waiters for p in parties if p.tasks)])
        if count >= QUEUE_TASKS:
            return any(party.stayed != 0 for party in parties)
    elif path and (
        path[-1].meaning.status == "idle" or any(p.waits_for and p.waits_for.is_contended for p in path)
    ):
        return False
    if not (in_request or (path and any(party.meaning.is_surely_blocked for party in parties))):
        return False
    if obstacle.count >= QUEUE_TASKS and all(party.stayed == party.count for party in [*parties, *path]):
        return True
    if not uses_no_cpu(process) or any(thread.loop and thread.loop.blocked for thread in process.threads):
        return False
    # A quiet service always has a few requests in flight, and they are not the same ones.
    is_passing = all(party.stayed == 0 for party in [*parties, *path][-1:])
    return not is_passing and (obstacle.count >= QUEUE_TASKS or not _got_work_done(graph))


def _got_work_done(graph: WaitGraph) -> bool:
    """Whether a thread was sampled in a request or in the application's code, and didn't stay there."""
    profile = graph.profile
    for thread in () if profile.tasks else graph.process.threads:
        stacks = [profile.frames_of(stack) for stack in {run.stack for run in thread.runs}]
        at_work = (stack for stack in stacks if classify(stack, profile.packages).status != "idle")
        moved = profile.kind != "wall" or len(stacks) > 1
        if moved and any(is_in_request(stack) or own_frame(stack, profile.packages) for stack in at_work):
            return True
    return False


def _found(context: Context, graph: WaitGraph, obstacle: Obstacle, of_tasks: bool) -> Found:
    profile, process, victims = graph.profile, graph.process, obstacle.waiters
    first = next(iter(by_place(victims or obstacle.holders)[0]))
    holders = obstacle.holders or (graph.past(first) if obstacle.is_contended else {})
    [where] = waiters({first: obstacle.count}, process.pid)
    threads = waiters({party: 1 for party in victims if party.thread}, process.pid)
    evidence = Queue(**where, waits_for=obstacle.type, threads=threads, past=waiters(holders, process.pid))  # type: ignore[typeddict-item]
    awaited = " for them" if obstacle.type == "tasks" else _AWAITED.get(obstacle.type, "")
    if of_tasks and obstacle.type == "lock":
        awaited = ""
    verbs = (f"waits{awaited}", f"wait{awaited}")
    if shares := [party.share for party in victims if party.share]:
        evidence["waiting_share"] = round(fmean(shares), 2)
        verbs = (f"waited{awaited} {fmean(shares):.0%} of the time,",) * 2
    elif not (holders or of_tasks) and (stayed := {p: 1 for p in victims if graph.has_stayed(p)}):
        victims, verbs = stayed, (f"stayed blocked for {process.watched_seconds:.1f} s",) * 2
    queued = plural(obstacle.resource.queued, "job") if obstacle.resource else ""
    detail = waiting(victims, *verbs) + "." if victims else f"{queued} in its queue."
    detail = f"{holding(graph, obstacle, holders)} Victims: {detail}" if holders else capitalized(detail)
    if obstacle.type == "pool" and first.meaning.depth is not None:
        evidence["pool"] = first.stack[first.meaning.depth]._asdict()
        detail += "" if holders else " The pool is too small, or its connections are not given back."
    if first.thread and first.stayed and first.thread.progress and first.thread.progress.polls:
        detail += " It wakes only on a timer."
    code = FindingCode.LOCK_WAIT if obstacle.type in _LOCKS else FindingCode.THREADS_WAITING
    # Over time, a profile shows what the holder does. At one moment, a dump does.
    is_over_time = profile.tasks if of_tasks else profile.kind not in DUMP_KINDS
    return Found(
        FindingCode.TASKS_WAITING if of_tasks else code,
        detail,
        evidence,
        context.steps.capture("stacks", process)
        if is_over_time
        else context.steps.capture("wall", process, tasks=of_tasks),
        certainty="certain" if obstacle.is_certain or not holders or obstacle.type == "tasks" else "likely",
        process=process,
        functions=functions_of(victims or holders)[:1],
        weight=obstacle.count,
        roots=[*holders, *graph.path(obstacle)[1:]] if holders or obstacle.is_contended else victims,
        victims=victims,
    )
