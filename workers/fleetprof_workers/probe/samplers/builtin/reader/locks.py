"""Adds to a dump the lock for which each thread waits, and the thread that holds it."""

from itertools import islice

from fleetprof.profile.meaning.known_frames import roles
from fleetprof_workers.probe.cpython.locks import Lock, awaited_lock, plain_lock_holders
from fleetprof_workers.probe.linux.activity import futex_call
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess
from fleetprof_workers.probe.samplers.builtin.reader.messages import AwaitedLock, ThreadDump
from fleetprof_workers.probe.samplers.builtin.reader.thread_stacks import ThreadStacks
from fleetprof_workers.probe.samplers.builtin.reader.threads import InspectedThread

_MAX_THREADS = 128


def add_locks(
    process: InspectedProcess, dumps: dict[InspectedThread, ThreadDump], stacks: ThreadStacks
) -> None:
    ids = {state.pthread_id: thread.inner_id for thread in dumps for state in thread.states}
    waits: dict[InspectedThread, tuple[tuple[int, int], Lock]] = {}
    for thread in islice((thread for thread in dumps if _may_wait_for_lock(dumps[thread])), _MAX_THREADS):
        call = futex_call(process.pid, thread.thread_id)
        if call and (lock := awaited_lock(process.objects, *call)):
            waits[thread] = call, lock
    plain = {lock.address for _, lock in waits.values() if lock.owner is None}
    holders = plain_lock_holders(process.objects, stacks, plain) if plain else {}
    for thread, (call, lock) in waits.items():
        # If the thread has moved on, what was read may be of another wait.
        if futex_call(process.pid, thread.thread_id) == call:
            owner = lock.owner or holders.get(lock.address, 0)
            dumps[thread]["lock"] = AwaitedLock(has_owner=bool(owner), owner=ids.get(owner))


def _may_wait_for_lock(dump: ThreadDump) -> bool:
    if dump["activity"] != "lock" or not dump["frames"]:
        return False
    # These use a lock as a signal. A process can have thousands of threads in them.
    return roles(dump["frames"][-1]).isdisjoint(("event", "join", "item"))
