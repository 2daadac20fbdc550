"""The table of rules."""

from collections.abc import Callable, Iterable

from fleetprof.model.codes import FindingCode
from fleetprof.model.summary import Finding
from fleetprof.profile.summary.findings import (
    deadlocks,
    exits,
    hot,
    idle,
    locks,
    loops,
    memory,
    pools,
    ranks,
    starvation,
    tasks,
)
from fleetprof.profile.summary.findings.context import Context

# In the order shown: what most likely answers the user's question is first.
_RULES: tuple[Callable[[Context], Iterable[Finding]], ...] = (
    exits.process_ended,
    deadlocks.possible_deadlocks,
    tasks.task_deadlocks,
    ranks.collective_mismatch,
    ranks.waits_for_loader,
    loops.loop_blocked,
    tasks.tasks_waiting,
    idle.busy_children,
    locks.lock_waits,
    pools.pool_waits,
    idle.idle,
    hot.hot_function,
    hot.compiled_code,
    memory.outside_the_heap,
    memory.large_holders,
    memory.outside_the_trace,
    hot.top_allocator,
    locks.gil_contention,
    starvation.cpu_starved,
    idle.parked_threads,
)
# A process that is stuck or dead uses no CPU either, but must not be called idle.
_STUCK = (
    FindingCode.POSSIBLE_DEADLOCK,
    FindingCode.LOOP_BLOCKED,
    FindingCode.TASKS_WAITING,
    FindingCode.PROCESS_ENDED,
)
# A memory profile that explains little of its process's growth would blame the wrong function.
_CULPRITS = (FindingCode.LEAK, FindingCode.LARGE_ALLOCATION)


def findings_of(context: Context) -> list[Finding]:
    findings = [finding for rule in _RULES for finding in rule(context)]
    if any(finding.code == FindingCode.MEMORY_ELSEWHERE for finding in findings):
        findings = [finding for finding in findings if finding.code not in _CULPRITS]
    is_stuck = any(finding.code in _STUCK for finding in findings)
    return [finding for finding in findings if not (is_stuck and finding.code == FindingCode.IDLE)]
