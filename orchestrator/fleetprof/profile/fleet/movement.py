"""Which processes are stuck and which only slow, from repeated dumps."""

from collections.abc import Mapping, Sequence

from fleetprof.model import summary
from fleetprof.model.summary import Moved, Movement, ThreadPlace, Unmoved
from fleetprof.profile.fleet.members import main_first, member_of
from fleetprof.profile.meaning.classify import classify, collective_of
from fleetprof.profile.meaning.known_frames import roles
from fleetprof.profile.meaning.progress import Sign, sign_of_progress
from fleetprof.profile.meaning.wait_graph import Party, WaitGraph


def movement_of(graphs: Sequence[WaitGraph], blame: Mapping[Party, str | None]) -> Movement | None:
    """None unless the profile has repeated dumps."""
    dumps = max((graph.process.dumps for graph in graphs), default=0)
    if dumps < 2:
        return None
    seconds = max(graph.process.watched_seconds for graph in graphs)
    movement = Movement(dumps=dumps, seconds=seconds, unmoved=[], moved=[], unknown=[])
    for graph in sorted(graphs, key=lambda graph: (graph.process.node_id, graph.process.pid)):
        threads = main_first(graph.profile, graph.process)
        if graph.process.dumps < dumps or not any(t.dump and t.progress for t in threads):
            movement.unknown.append(member_of(graph.process))
        elif isinstance(verdict := _verdict(graph, blame), Unmoved):
            movement.unmoved.append(verdict)
        else:
            movement.moved.append(verdict)
    return movement


def _signs(graph: WaitGraph) -> dict[Party, Sign | None]:
    """Of the main thread, the other threads, and then the application's tasks that await no others."""
    profile, process = graph.profile, graph.process
    threads = [thread for thread in main_first(profile, process) if thread.dump and thread.progress]
    signs = {graph.threads[t.thread_id]: sign_of_progress(profile, process, t) for t in threads}
    # A task's next sleep may have the address of its last one, and so look unmoved. If no server has timers
    # in the loop, a wake-up of the loop's thread shows that the task moved.
    has_server = any(party.meaning.wait == "work" for party in graph.tasks)
    ticks = not has_server and any(t.loop and t.progress and t.progress.wakeups for t in threads)
    for party in graph.tasks:
        if (tasks := party.tasks) and tasks.unmoved is not None and not tasks.awaits:
            if tasks.count == 1 and "timer" in roles(party.stack[-1]):
                signs[party] = "wakeups" if ticks or not tasks.unmoved else None
            else:
                signs[party] = None if tasks.unmoved else "stack"
    return signs


def _verdict(graph: WaitGraph, blame: Mapping[Party, str | None]) -> Moved | Unmoved:
    signs = _signs(graph)
    main, *others = signs
    idle = {
        p for p in signs if classify(p.stack, graph.profile.packages, suspended=not p.thread).status == "idle"
    }
    at_work = [party for party in others if graph.runs_own_code(party) and party not in idle]
    moving = [party for party in signs if signs[party]]
    deciding = main
    # If the main thread only waits for work or for the others, those show whether there is progress.
    if at_work and (main in idle or main.meaning.wait == "result"):
        deciding = next(filter(signs.get, at_work), at_work[0])
    elif main in idle:
        joined = (party for party in others if main.meaning.wait == "join" and party not in idle)
        deciding = next(iter(moving), next(joined, main))
    # A thread that only wakes on a timer shows no progress while a finding's root, or a group of tasks, is
    # stuck.
    blamed = [party for party in signs if blame.get(party) == "root"] or [p for p in signs if p in blame]
    if not any(party.tasks and signs[party] == "stack" for party in at_work):
        blamed += [party for party in at_work if party.count > 1]
    if deciding.tasks or signs[deciding] in (None, "wakeups"):
        deciding = next((party for party in blamed if not signs[party]), deciding)
    member, place, thread = member_of(graph.process).model_dump(), deciding.place.frame, deciding.thread
    if (depth := collective_of(deciding.stack)) is not None:
        place = deciding.stack[depth]
    if not (sign := signs[deciding]):
        state = "idle" if deciding in idle and deciding not in blame else "waiting"
        is_running = thread and thread.dump and thread.dump.active and deciding not in idle
        return Unmoved(
            **member,
            **place._asdict(),
            frames=[summary.Frame(**frame._asdict()) for frame in reversed(deciding.stack)],
            state="running" if is_running else state,
            other_threads_moved=bool(moving),
            thread=thread.name if thread else "",
        )
    moved = Moved(**member, sign=sign, place=None if sign == "stack" else summary.Frame(**place._asdict()))
    if thread and thread.progress:
        moved.cpu_share = round(thread.progress.cpu_seconds / (graph.process.watched_seconds or 1.0), 3)
        moved.wakeups = thread.progress.wakeups
    moved.unmoved_threads = [
        ThreadPlace(**party.place.frame._asdict(), thread_id=party.thread.thread_id, name=party.thread.name)
        for party in at_work
        if party.thread and not signs[party]
    ]
    return moved
