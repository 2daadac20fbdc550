"""Runs the rules, drops the findings that another explains, and puts the rest in order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from fleetprof.common.text import plural
from fleetprof.model.codes import FindingCode as Code
from fleetprof.model.summary import Finding
from fleetprof.profile.findings import (
    collector,
    cpu,
    deadlocks,
    exceptions,
    exits,
    external_waits,
    hot,
    idle,
    loops,
    memory,
    native,
    queues,
    rank_waits,
    ranks,
    requests,
    steps,
)
from fleetprof.profile.findings.context import Context, Found
from fleetprof.profile.findings.party_wording import functions_of
from fleetprof.profile.fleet.members import member_name
from fleetprof.profile.meaning.wait_graph import Party, WaitGraph

# Each thread or task is blamed by the first of these that names it.
_PROCESS_RULES: tuple[Callable[[Context, WaitGraph], Iterable[Found]], ...] = (
    idle.process_stopped, exceptions.main_thread_failed, collector.gc_pressure, cpu.gil_held,
    deadlocks.thread_deadlocks, deadlocks.task_deadlocks, loops.loop_blocked, loops.loop_spinning,
    queues.queues, external_waits.repeated_statement, external_waits.external_wait_in_dump,
    idle.busy_children, cpu.cpu_starved, cpu.gil_contention,
)  # fmt: skip
_PROFILE_RULES: tuple[Callable[[Context], Iterable[Found]], ...] = (
    exits.process_ended, ranks.collective_mismatch, ranks.waits_for_loader, idle.idle, idle.parked_threads,
    hot.hot_function, native.compiled_code, native.native_functions, native.spinning_threads,
    hot.top_allocator, memory.outside_the_heap, memory.outside_the_trace,
    memory.large_holders, hot.slow_imports, external_waits.main_external_wait, exceptions.handling_exceptions,
    requests.slow_requests, rank_waits.ranks_waiting, rank_waits.waits_for_device, steps.slow_rank,
    steps.training_steps, memory.beside_the_heap,
)  # fmt: skip
# Faults come in this order, and then the other findings.
_ORDER = (
    Code.RANKS_WAITING, Code.WAITS_FOR_DEVICE, Code.SLOW_RANK, Code.TRAINING_STEPS,
    Code.PROCESS_ENDED, Code.PROCESS_STOPPED, Code.MAIN_THREAD_FAILED, Code.GIL_HELD, Code.POSSIBLE_DEADLOCK,
    Code.COLLECTIVE_MISMATCH, Code.WAITS_FOR_LOADER, Code.SLOW_IMPORTS, Code.GC_PRESSURE, Code.LOOP_BLOCKED,
    Code.LOOP_SPINNING, Code.TASKS_WAITING, Code.BUSY_CHILDREN, Code.LOCK_WAIT, Code.HOT_FUNCTION,
    Code.COMPILED_CODE, Code.THREADS_WAITING, Code.SLOW_REQUESTS, Code.REPEATED_STATEMENT, Code.EXTERNAL_WAIT,
    Code.HANDLING_EXCEPTIONS, Code.MEMORY_ELSEWHERE, Code.LARGE_HOLDER, Code.LEAK, Code.LARGE_ALLOCATION,
    Code.SHARED_SEGMENTS, Code.COPIED_PAGES, Code.DEVICE_MEMORY,
    Code.GIL_CONTENTION, Code.NATIVE_FUNCTION, Code.SPINNING_THREADS, Code.MOSTLY_WAITING, Code.IDLE,
    Code.PARKED_THREADS, Code.CPU_STARVED,
)  # fmt: skip
_WAITS = {Code.POSSIBLE_DEADLOCK, Code.LOCK_WAIT, Code.TASKS_WAITING, Code.THREADS_WAITING, Code.LOOP_BLOCKED}
_EXPLAINS = {
    Code.PROCESS_STOPPED: {*_WAITS, Code.GIL_HELD},
    Code.GC_PRESSURE: {Code.GIL_HELD, Code.GIL_CONTENTION},
    Code.SLOW_IMPORTS: {Code.HOT_FUNCTION, Code.COMPILED_CODE},
    Code.GIL_HELD: {Code.GIL_CONTENTION, Code.HOT_FUNCTION},
    Code.LOOP_SPINNING: {Code.HOT_FUNCTION, Code.COMPILED_CODE},
    Code.THREADS_WAITING: {Code.EXTERNAL_WAIT},
    Code.BUSY_CHILDREN: {Code.MOSTLY_WAITING},
    # A memory profile that explains little of its process's growth would blame the wrong function.
    Code.MEMORY_ELSEWHERE: {Code.LEAK, Code.LARGE_ALLOCATION},
}
_PLACES_REPORTED = 5


def findings_of(context: Context) -> tuple[list[Finding], dict[Party, str | None]]:
    """The findings, and the blame of each party in a fault: `root`, `victim`, or None if no root is known."""
    found: list[Found] = []
    blame: dict[Party, str | None] = {}
    # By code, in how many processes another finding explains it.
    explained_in = Counter[Code]()
    for graph in context.graphs:
        explained = set[Code]()
        for each in (each for rule in _PROCESS_RULES for each in rule(context, graph)):
            if each.code in explained or not blame.keys().isdisjoint(each.roots or each.victims):
                continue
            functions = each.functions or functions_of(each.roots or each.victims)
            found.append(each._replace(process=graph.process, functions=functions))
            if each.fault:
                explained |= _EXPLAINS.get(each.code, set())
                victims = [party for party in each.victims if party not in blame]
                blame |= dict.fromkeys(victims, "victim" if each.roots else None)
                blame |= dict.fromkeys(each.roots, "root")
        explained_in.update(explained)
    overall = [each for rule in _PROFILE_RULES for each in rule(context)]
    explained = {code for code, count in explained_in.items() if count == len(context.graphs)}
    explained.update(*(_EXPLAINS.get(each.code, ()) for each in overall))
    # A process that is stuck or dead uses no CPU either, and its fault says why.
    if any(each.fault and each.code != Code.BUSY_CHILDREN for each in [*found, *overall]):
        explained |= {Code.IDLE, Code.MOSTLY_WAITING}
    found += [each for each in overall if each.code not in explained]
    found.sort(key=lambda each: (not each.fault, _ORDER.index(each.code), -each.weight))
    return _merge_alike(context, found), blame


def _merge_alike(context: Context, ordered: list[Found]) -> list[Finding]:
    alike: dict[object, list[Found]] = defaultdict(list)
    for number, each in enumerate(ordered):
        alike[(each.code, each.fault, *sorted(each.functions)) if each.process else number].append(each)
    processes = Counter(code for code, _ in {(each.code, id(each.process)) for each in ordered})
    findings: list[Finding] = []
    for first, *others in alike.values():
        finding = Finding.model_validate(first._asdict())
        if process := first.process:
            count = len({id(each.process) for each in (first, *others)})
            finding.evidence |= {"node_id": process.node_id, "pid": process.pid, "functions": first.functions}
            finding.evidence |= {"processes": processes[first.code], "alike": count}
            if len(context.graphs) > 1:
                more = f" and {plural(count - 1, 'other process')}" if count > 1 else ""
                finding.detail = f"In {member_name(process, with_pid=True)}{more}: {first.detail}"
        if sum(each.code == first.code for each in findings) < _PLACES_REPORTED:
            findings.append(finding)
    return findings
