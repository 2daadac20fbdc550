"""Adds to a dump the lock for which each thread waits."""

from itertools import islice

from fleetprof_workers.agent.cpython.locks import awaited_lock
from fleetprof_workers.agent.linux.activity import futex_call
from fleetprof_workers.agent.samplers.builtin.reader.messages import AwaitedLock, ThreadDump
from fleetprof_workers.agent.samplers.builtin.reader.target import InspectedProcess
from fleetprof_workers.agent.samplers.builtin.reader.threads import Thread

_MAX_THREADS = 128
# These use a lock as a signal, or wait on a queue. A process can have thousands of threads in them.
_SIGNAL_WAITS = ("wait", "join", "_wait_for_tstate_lock", "_shutdown", "_worker")


def add_locks(process: InspectedProcess, dumps: dict[Thread, ThreadDump]) -> None:
    ids = {state.pthread_id: thread.inner_id for thread in dumps for state in thread.states}
    for thread in islice((thread for thread in dumps if _may_wait_for_lock(dumps[thread])), _MAX_THREADS):
        call = futex_call(process.pid, thread.thread_id)
        lock = call and awaited_lock(process.objects, *call)
        # If the thread has moved on, what was read may be of another wait.
        if lock and futex_call(process.pid, thread.thread_id) == call:
            dumps[thread]["lock"] = AwaitedLock(has_owner=bool(lock.owner), owner=ids.get(lock.owner or 0))


def _may_wait_for_lock(dump: ThreadDump) -> bool:
    if dump["activity"] != "lock" or not dump["frames"]:
        return False
    function, file, _ = dump["frames"][-1]
    return not (file.endswith(("/threading.py", "/thread.py")) and function.endswith(_SIGNAL_WAITS))
