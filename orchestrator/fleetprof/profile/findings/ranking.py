"""Runs the rules, drops the findings that another explains, and puts the rest in order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from fleetprof.common.text import plural
from fleetprof.model.codes import FindingCode as Code
from fleetprof.model.summary import Finding
from fleetprof.profile.findings import (
    deadlocks,
    exits,
    gil,
    hot,
    idle,
    loops,
    memory,
    queues,
    ranks,
    starvation,
)
from fleetprof.profile.findings.rule import Context, Found
from fleetprof.profile.fleet.members import member_name
from fleetprof.profile.meaning.wait_graph import Party, WaitGraph

# Each thread or task is blamed by the first of these that names it.
_PROCESS_RULES: tuple[Callable[[Context, WaitGraph], Iterable[Found]], ...] = (
    idle.process_stopped, gil.gil_held, deadlocks.thread_deadlocks, deadlocks.task_deadlocks,
    loops.loop_blocked, loops.loop_spinning, queues.queues, idle.busy_children, gil.gil_contention,
    starvation.cpu_starved,
)  # fmt: skip
_PROFILE_RULES: tuple[Callable[[Context], Iterable[Found]], ...] = (
    exits.process_ended, ranks.collective_mismatch, ranks.waits_for_loader, idle.idle, idle.parked_threads,
    hot.hot_function, hot.compiled_code, hot.top_allocator, memory.outside_the_heap, memory.outside_the_trace,
    memory.large_holders,
)  # fmt: skip
_WAITS = {Code.POSSIBLE_DEADLOCK, Code.LOCK_WAIT, Code.TASKS_WAITING, Code.THREADS_WAITING, Code.LOOP_BLOCKED}
# Faults come in this order, and then the other findings. With each are those that it explains.
_ORDER: dict[Code, set[Code]] = {
    Code.PROCESS_ENDED: set(),
    Code.PROCESS_STOPPED: {*_WAITS, Code.GIL_HELD},
    Code.GIL_HELD: {Code.GIL_CONTENTION, Code.HOT_FUNCTION},
    Code.POSSIBLE_DEADLOCK: set(),
    Code.COLLECTIVE_MISMATCH: set(),
    Code.WAITS_FOR_LOADER: set(),
    Code.LOOP_BLOCKED: set(),
    Code.LOOP_SPINNING: {Code.HOT_FUNCTION, Code.COMPILED_CODE},
    Code.TASKS_WAITING: set(),
    Code.BUSY_CHILDREN: {Code.THREADS_WAITING, Code.MOSTLY_WAITING},
    Code.LOCK_WAIT: set(),
    Code.HOT_FUNCTION: set(),
    Code.COMPILED_CODE: set(),
    Code.THREADS_WAITING: set(),
    # A memory profile that explains little of its process's growth would blame the wrong function.
    Code.MEMORY_ELSEWHERE: {Code.LEAK, Code.LARGE_ALLOCATION},
    Code.LARGE_HOLDER: set(),
    Code.LEAK: set(),
    Code.LARGE_ALLOCATION: set(),
    Code.GIL_CONTENTION: set(),
    Code.MOSTLY_WAITING: set(),
    Code.IDLE: set(),
    Code.PARKED_THREADS: set(),
    # A thread that holds the GIL and has no core keeps the others waiting.
    Code.CPU_STARVED: {Code.GIL_CONTENTION},
}
_PLACES_REPORTED = 5


def findings_of(context: Context) -> tuple[list[Finding], dict[Party, str]]:
    """Also, which threads and tasks are a `root` or a `victim`."""
    found = [each for rule in _PROFILE_RULES for each in rule(context)]
    blame: dict[Party, str] = {}
    for graph in context.graphs:
        own: list[Found] = []
        for each in (each for rule in _PROCESS_RULES for each in rule(context, graph)):
            if not _is_explained(each, own) and blame.keys().isdisjoint(each.roots or each.victims):
                own.append(each)
                blame |= {party: "victim" for party in each.victims if party not in blame}
                blame |= dict.fromkeys(each.roots, "root")
        found += [each for each in own if not _is_explained(each, own)]
    faults = [each for each in found if each.fault]
    # A process that is stuck or dead uses no CPU either, and its fault says why.
    if any(each.code != Code.BUSY_CHILDREN for each in faults):
        found = [each for each in found if each.code not in (Code.IDLE, Code.MOSTLY_WAITING)]
    shown = [each for each in found if each.process or not _is_explained(each, faults, context)]
    order = {code: number for number, code in enumerate(_ORDER)}
    shown.sort(key=lambda each: (not each.fault, order[each.code], -each.weight))
    return _told_once(context, shown), blame


def _is_explained(found: Found, others: list[Found], context: Context | None = None) -> bool:
    """A finding about a whole batch is explained only by one that is about all of it, or of each member."""
    causes = [other.process for other in others if other.fault and found.code in _ORDER[other.code]]
    return None in causes or len(set(map(id, causes))) >= max(len(context.graphs) if context else 1, 1)


def _told_once(context: Context, ordered: list[Found]) -> list[Finding]:
    alike: dict[object, list[Found]] = defaultdict(list)
    for number, each in enumerate(ordered):
        alike[(each.code, each.fault, *sorted(each.functions)) if each.process else number].append(each)
    processes = Counter(code for code, _ in {(each.code, id(each.process)) for each in ordered})
    findings, told = [], Counter[Code]()
    for first, *others in alike.values():
        detail, evidence = first.detail, dict(first.evidence)
        if process := first.process:
            count = len({id(each.process) for each in (first, *others)})
            evidence |= {"node_id": process.node_id, "pid": process.pid, "functions": first.functions}
            evidence |= {"processes": processes[first.code], "alike": count}
            more = f" and {plural(count - 1, 'other process')}" if count > 1 else ""
            detail = f"In {member_name(process, with_pid=True)}{more}: " * (len(context.graphs) > 1) + detail
        told[first.code] += 1
        if told[first.code] <= _PLACES_REPORTED:
            findings.append(
                Finding.model_validate(first._asdict() | {"detail": detail, "evidence": evidence})
            )
    return findings
