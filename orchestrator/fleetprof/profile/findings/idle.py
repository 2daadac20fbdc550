"""Findings about processes and threads that use no CPU."""

from collections.abc import Iterator

from fleetprof.common.text import capitalized, format_value, plural, shorten
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import SAMPLED_KINDS
from fleetprof.profile.findings.context import Context, Found
from fleetprof.profile.findings.party_wording import waiting, why
from fleetprof.profile.meaning.application import is_in_request
from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.meaning.idle import uses_no_cpu
from fleetprof.profile.meaning.wait_graph import WaitGraph

# Children count as busy from this share of a core, and this multiple of the parent's own CPU time.
_BUSY_CHILD_CPU, _CHILD_RATIO = 0.05, 2
# Children that use less than this of a core are no fault, but they are still where to look.
_HOT_CHILD_CPU = 0.3
# Waits count from this share of a wall profile's length. Health checks take less.
_NOTABLE_WAIT = 0.05
_STOPS = {
    "signal": "by a signal, such as SIGSTOP or Ctrl-Z. `kill -CONT {pid}` resumes it",
    "tracer": "by a debugger or another tracer. `grep TracerPid /proc/{pid}/status` names it",
}


def process_stopped(context: Context, graph: WaitGraph) -> Iterator[Found]:
    if (process := graph.process).stopped:
        detail = f"The process is stopped {_STOPS[process.stopped]}."
        step, evidence = context.steps.capture("stacks", process), {"cause": process.stopped}
        yield Found(FindingCode.PROCESS_STOPPED, detail.format(pid=process.pid), evidence, step)


def idle(context: Context) -> Iterator[Found]:
    """A process that uses no CPU is idle only if none of its requests is waiting."""
    profile, first = context.profile, next(iter(context.profile.processes), None)
    if profile.kind not in SAMPLED_KINDS or not first or not all(map(uses_no_cpu, profile.processes)):
        return
    cpu_seconds = sum(process.cpu_seconds or 0.0 for process in profile.processes)
    used = f"{format_value(cpu_seconds, 'seconds')} of CPU in {profile.elapsed:.1f} s"
    parties = [(graph.process.pid, party) for graph in context.graphs for party in graph.parties]
    threads = [
        {"pid": pid, "thread_id": t.thread_id, "name": t.name, "frames": [f._asdict() for f in p.stack[::-1]]}
        for pid, p in parties[:100]
        if (t := p.thread)
    ]
    evidence = {"cpu_seconds": cpu_seconds, "threads": threads}
    children = [child for child in first.children if child.python]
    step = context.steps.capture("stacks", first, subprocesses=bool(children))
    blocked = {
        party: party.count for _, party in parties if party.meaning.is_surely_blocked and not party.is_relay
    }
    if "between" in context.steps.view and profile.kind != "wall":
        # Nothing was read of what its threads waited for at that time.
        detail = f"Almost nothing ran in this stretch: {used}. A wall profile shows where threads wait."
        yield Found(FindingCode.IDLE, detail, evidence, context.steps.capture("wall", first), fault=False)
        return
    if profile.kind == "wall" and (blocked or context.waits or _has_long_wait(context)):
        # A wall profile's own table says where the time goes.
        return
    if blocked:
        step = context.steps.capture("wall", first, tasks=any(party.tasks for party in blocked))
        detail = f"The time goes to waiting, with {used}: {waiting(blocked)}."
        if len(context.graphs) == 1:
            detail += why(context.peers, context.graphs[0], blocked)
        yield Found(FindingCode.MOSTLY_WAITING, detail, evidence, step, fault=False)
        return
    detail = f"{'Every process' if profile.processes[1:] else 'The process'} was idle: {used}."
    shown = [party for _, party in parties if party.meaning.wait != "work" or party.thread]
    for party in sorted(shown, key=lambda party: (party.meaning.status == "idle", -party.count))[:1]:
        detail += f" {capitalized(waiting({party: party.count}))}."
    if not profile.processes[1:] and children:
        detail += f" `subprocesses` would add {plural(len(children), 'Python descendant')}."
    yield Found(FindingCode.IDLE, detail, evidence, step, fault=False)


def _has_long_wait(context: Context) -> bool:
    """A wall profile shows the waits that began and ended within it too."""
    profile, seconds = context.profile, 0.0
    for run in context.idle.busy_totals():
        stack = profile.frames_of(run.stack)
        if is_in_request(stack) or classify(stack, profile.packages).is_surely_blocked:
            seconds += run.weight
    return seconds >= _NOTABLE_WAIT * profile.elapsed


def busy_children(context: Context, graph: WaitGraph) -> Iterator[Found]:
    process, own = graph.process, graph.process.cpu_seconds or 0.0
    # A batch may have selected the children too.
    members = {
        each.pid for each in context.profile.processes if process.children and each.node_id == process.node_id
    }
    busy = [child for child in process.children if child.cpu_seconds and child.pid not in members]
    theirs = sum(child.cpu_seconds for child in busy) + process.other_children_cpu_seconds
    if not process.elapsed or theirs < max(_BUSY_CHILD_CPU * process.elapsed, _CHILD_RATIO * own):
        return
    busy.sort(key=lambda child: -child.cpu_seconds)
    detail = f"The work is in child processes: they used {theirs / process.elapsed:.0%} of a core, and pid "
    detail += f"{process.pid} itself {own / process.elapsed:.0%}."
    if callers := {party: 1 for party in graph.threads.values() if party.meaning.wait == "child"}:
        detail += f" {capitalized(waiting(callers))}."
    in_python = 2 * sum(child.cpu_seconds for child in busy if child.python) > theirs
    if 2 * process.other_children_cpu_seconds > theirs:
        detail += " Most of them lived only briefly."
    elif in_python:
        detail += f" `--subprocesses` profiles them. The busiest is pid {busy[0].pid}."
    else:
        detail += f" The busiest is pid {busy[0].pid}: {shorten(busy[0].command, 60) or 'not shown'}."
    yield Found(
        FindingCode.BUSY_CHILDREN,
        detail,
        {"children": [vars(child) for child in busy], "cpu_seconds": round(theirs, 3)},
        context.steps.capture(graph.profile.kind if in_python else "wall", process, subprocesses=in_python),
        fault=theirs >= _HOT_CHILD_CPU * process.elapsed,
    )


def parked_threads(context: Context) -> Iterator[Found]:
    profile, samples = context.profile, context.idle
    if profile.kind != "wall" or profile.tasks:
        return
    sampled = [samples.is_parked(process, thread) for process, thread in profile.threads() if thread.runs]
    parked = sum(sampled)
    if max(2, len(sampled) / 2) <= parked < len(sampled):
        yield Found(
            FindingCode.PARKED_THREADS,
            f"{parked} of {len(sampled)} threads only waited for work. `fold_idle` leaves them out.",
            {"parked": parked, "threads": len(sampled)},
            context.steps.show(fold_idle=True),
            fault=False,
        )
