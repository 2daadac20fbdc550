"""Findings about threads that are ready to run, but lack the GIL or a core."""

from collections.abc import Iterator

from fleetprof.common.text import capitalized, format_value
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.model.next_step import NextStep
from fleetprof.profile.findings.context import Context, Found
from fleetprof.profile.findings.evidence import queue
from fleetprof.profile.findings.party_wording import name_of, waiting
from fleetprof.profile.meaning.classify import IN_COLLECTION
from fleetprof.profile.meaning.idle import uses_no_cpu
from fleetprof.profile.meaning.progress import MIN_READINGS, waiting_share
from fleetprof.profile.meaning.wait_graph import WaitGraph

# The average number of threads that wait for the GIL.
_WAITERS = 0.5
# Time without a core: as a share of the time that threads wanted one, and of the whole capture.
_STARVED_SHARE, _STARVED_TIME = 0.25, 0.1
# From these shares on, the lack of CPU is a fault. Below them it is only a note.
_THROTTLED_TIME, _CROWDED_SHARE, _CROWDED_TIME = 0.3, 0.75, 0.5


def gil_held(context: Context, graph: WaitGraph) -> Iterator[Found]:
    if not graph.gil:
        return
    process, holders = graph.process, graph.gil.holders
    [root] = holders
    victims = {p: 1 for p in graph.threads.values() if p.waits_for and root in graph.path(p.waits_for)}
    detail = f"{capitalized(name_of(holders))} keeps the GIL through "
    detail += str(root.place) if root.place.call == IN_COLLECTION else f"a long call in {root.place}"
    detail += ", so no other thread can run."
    if named := {party: 1 for party in victims if party.meaning.status != "idle"} or victims:
        detail += f" Victims: {waiting(named)}."
    step = context.steps.lines(*root.place.frame[:2])
    if graph.profile.kind in DUMP_KINDS:
        step = context.steps.capture("gil", process)
    evidence = queue(root, "gil", victims, holders, process.pid)
    yield Found(FindingCode.GIL_HELD, detail, evidence, step, roots=holders, victims=victims)


def gil_contention(context: Context, graph: WaitGraph) -> Iterator[Found]:
    process = graph.process
    # A short-lived thread counts only for the part of the capture that it lived through.
    rounds = max((sum(thread.readings.values()) for thread in process.threads), default=0)
    mean = sum(thread.readings.get("gil", 0) for thread in process.threads) / max(rounds, 1)
    # While the GIL's holder waits for a core, the others wait for the GIL. `cpu_starved` reports that.
    is_starved = (process.run_queue_seconds or 0.0) > 2 * (process.cpu_seconds or 0.0)
    if rounds < MIN_READINGS or mean < _WAITERS or is_starved:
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
        weight=mean,
    )


def cpu_starved(_: Context, graph: WaitGraph) -> Iterator[Found]:
    process = graph.process
    throttled, ran = process.throttled_seconds or 0.0, process.cpu_seconds or 0.0
    # Some kernels count throttled time as waiting for a core too, so the two aren't added up.
    waited = max(process.run_queue_seconds or 0.0, throttled)
    least = max(_STARVED_SHARE * (waited + ran), _STARVED_TIME * process.elapsed)
    if waited <= least or uses_no_cpu(process):
        return
    cause = f"its threads waited {format_value(waited, 'seconds')} for a core"
    remedy = "Give it more cores, or run less beside it."
    explains = waited >= max(_CROWDED_SHARE * (waited + ran), _CROWDED_TIME * process.elapsed)
    if throttled >= waited / 2:
        cause = f"its cgroup's CPU limit throttled it for {format_value(throttled, 'seconds')}"
        remedy, explains = "Raise the limit, or use less CPU.", throttled >= _THROTTLED_TIME * process.elapsed
    yield Found(
        FindingCode.CPU_STARVED,
        f"The process is short of CPU: in {process.elapsed:.1f} s it ran for {format_value(ran, 'seconds')}, "
        f"and {cause}. {remedy}",
        {
            **{
                name: getattr(process, name)
                for name in ("cpu_seconds", "run_queue_seconds", "throttled_seconds")
            },
            "elapsed": round(process.elapsed, 3),
        },
        NextStep(action="ps", node_id=process.node_id),
        fault=explains,
        weight=waited,
    )
