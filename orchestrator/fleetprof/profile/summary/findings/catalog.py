"""The table of rules."""

from collections.abc import Callable, Iterable

from fleetprof.model.summary import Finding
from fleetprof.profile.summary.findings import hot, idle, locks, starvation
from fleetprof.profile.summary.findings.context import Context

# In the order shown: what most likely answers the user's question is first.
_RULES: tuple[Callable[[Context], Iterable[Finding]], ...] = (
    locks.possible_deadlocks,
    idle.busy_children,
    locks.lock_waits,
    idle.idle,
    hot.hot_function,
    hot.top_allocator,
    locks.gil_contention,
    starvation.cpu_starved,
    idle.parked_threads,
)


def findings_of(context: Context) -> list[Finding]:
    return [finding for rule in _RULES for finding in rule(context)]
