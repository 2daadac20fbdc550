"""Findings about the GIL: one thread keeps it, or many compete for it."""

from collections.abc import Iterator

from fleetprof.common.text import capitalized
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.profile.findings.evidence import Queue, waiters
from fleetprof.profile.findings.parties import functions_of, name_of, waiting
from fleetprof.profile.findings.rule import Context, Found
from fleetprof.profile.meaning.progress import MIN_READINGS, waiting_share
from fleetprof.profile.meaning.wait_graph import WaitGraph

# The average number of threads that wait for the GIL.
_WAITERS = 0.5


def gil_held(context: Context, graph: WaitGraph) -> Iterator[Found]:
    if not graph.gil:
        return
    process, holders = graph.process, graph.gil.holders
    [root], [where] = holders, waiters(holders, process.pid)
    blocked = (party for party in graph.threads.values() if party.waits_for)
    victims = {party: 1 for party in blocked if party.waits_for and root in graph.path(party.waits_for)}
    named = {party: 1 for party in victims if party.meaning.status != "idle"} or victims
    yield Found(
        FindingCode.GIL_HELD,
        f"{capitalized(name_of(holders))} keeps the GIL through a long call in {root.place}, so no "
        f"other thread can run." + (f" Victims: {waiting(named)}." if named else ""),
        Queue(**where, waits_for="gil", threads=waiters(victims, process.pid), past=[where]),  # type: ignore[typeddict-item]
        context.steps.capture("gil", process)
        if graph.profile.kind in DUMP_KINDS
        else context.steps.show(lines=root.place.frame.function),
        process=process,
        functions=functions_of(holders),
        roots=holders,
        victims=victims,
    )


def gil_contention(context: Context, graph: WaitGraph) -> Iterator[Found]:
    process = graph.process
    # A short-lived thread counts only for the part of the capture that it lived through.
    rounds = max((sum(thread.readings.values()) for thread in process.threads), default=0)
    mean = sum(thread.readings.get("gil", 0) for thread in process.threads) / max(rounds, 1)
    if rounds < MIN_READINGS or mean < _WAITERS:
        return
    most = sorted((t for t in process.threads if t.readings.get("gil")), key=lambda t: -t.readings["gil"])
    threads = [
        {"thread_id": t.thread_id, "name": t.name, "waiting_share": round(waiting_share(t, "gil"), 2)}
        for t in most[:20]
    ]
    yield Found(
        FindingCode.GIL_CONTENTION,
        f"Threads compete for the GIL: on average {mean:.1f} were waiting for it. More threads won't make "
        "this faster; use processes, or code that releases the GIL.",
        {"mean_waiting_threads": round(mean, 2), "threads": threads},
        context.steps.capture("gil", process)
        if graph.profile.kind != "gil"
        else context.steps.show(thread=str(most[0].thread_id)),
        process=process,
        weight=mean,
    )
