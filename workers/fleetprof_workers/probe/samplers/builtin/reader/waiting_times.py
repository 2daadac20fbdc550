"""For how long threads and tasks have been waiting, as far as the kernel shows it."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from fleetprof_workers.probe.linux import scheduler, sockets
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess
from fleetprof_workers.probe.samplers.builtin.reader.peers import ObservedWait
from fleetprof_workers.probe.samplers.builtin.reader.threads import InspectedThread

# Each costs a move to that core.
_MAX_CORES = 16


def asleep_seconds(
    process: InspectedProcess, threads: Collection[InspectedThread]
) -> dict[InspectedThread, float]:
    """Since each last ran. The kernel has that on the clock of its core, which can be read only there."""
    cores, found = process.cores, dict[InspectedThread, float]()
    # We could wait for long for the core of a real-time thread.
    if not scheduler.has_debug_files() or any(each.is_real_time for each in process.threads.values()):
        return {}
    by_core: dict[int, list[tuple[InspectedThread, float]]] = defaultdict(list)
    for thread in threads:
        with suppress(ProcessLookupError):
            last_ran_at = thread.last_ran_at()
            if not thread.is_runnable() and last_ran_at and last_ran_at == thread.last_ran_at():
                by_core[thread.core].append((thread, last_ran_at))
    began = time.monotonic()
    for core in sorted(filter(cores.allows, by_core), key=lambda core: core != scheduler.our_core())[
        :_MAX_CORES
    ]:
        if core == scheduler.our_core() or cores.borrow(core):
            now = scheduler.own_clock() - (time.monotonic() - began)
            if core == scheduler.our_core():
                found |= {thread: max(now - last_ran_at, 0.0) for thread, last_ran_at in by_core[core]}
            cores.leave()
    return found


def unanswered_seconds(waits: Iterable[ObservedWait]) -> dict[ObservedWait, float]:
    """For those that await a reply: since their connection last carried data. A driver may poll meanwhile."""
    asking = [wait for wait in waits if wait.awaits_reply and wait.protocol.startswith("TCP")]
    quiet = sockets.quiet_seconds({wait.link for wait in asking})
    return {wait: quiet[wait.link] for wait in asking if wait.link in quiet}
