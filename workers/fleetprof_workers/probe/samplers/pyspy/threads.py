"""The states of a target's threads, from /proc. Reading them neither pauses nor wakes a thread."""

import sys
from collections import Counter, defaultdict
from contextlib import closing, suppress
from functools import cache, cached_property, partial
from typing import NamedTuple

from fleetprof.profile.model import Activity
from fleetprof_workers.probe.arch import PTHREAD_ID_OFFSETS
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.activity import activity_of, wait_channel
from fleetprof_workers.probe.linux.process_memory import ProcessMemory
from fleetprof_workers.probe.process.interpreter import static_data
from fleetprof_workers.probe.process.target import TargetProcess

# More CPU time than a sleeping thread uses when a pause wakes it.
_WORKED_SECONDS = 0.001


class KernelState(NamedTuple):
    state: str
    # None while it is stopped, or if the kernel doesn't show its system call.
    activity: Activity | None
    wait_channel: str | None


class ThreadWatch:
    """Thread ids here are those of the target's PID namespace, which the target itself sees."""

    def __init__(self, target: TargetProcess) -> None:
        self._target = target
        has_our_ids = target.shares_namespace("pid")
        self._inner_id = (lambda tid: tid) if has_our_ids else cache(partial(procfs.inner_id, target.pid))
        self.main_thread_id = self._inner_id(target.pid)
        self._kernel_ids: dict[int, int] = {}
        self._first: dict[int, procfs.Schedule] = {}
        self._last: dict[int, procfs.Schedule] = {}
        self._has_read = False
        self.readings: dict[int, Counter[Activity]] = defaultdict(Counter)

    @cached_property
    def _gil_addresses(self) -> list[range]:
        return static_data(self._target.pid)

    def _threads(self) -> dict[int, int]:
        """Maps each thread's id in the target's namespace to its id in ours."""
        return {self._inner_id(tid): tid for tid in procfs.thread_ids(self._target.pid)}

    def snapshot(self) -> dict[int, KernelState]:
        pid, states = self._target.pid, {}
        for inner, tid in self._threads().items():
            if stat := procfs.stat(pid, tid):
                activity = activity_of(pid, tid, stat.state, self._gil_addresses)
                states[inner] = KernelState(stat.state, activity, wait_channel(pid, tid))
        return states

    def read(self) -> None:
        """Takes one reading of every thread."""
        pid = self._target.pid
        for inner, tid in self._threads().items():
            schedule, stat = procfs.schedule(pid, tid), procfs.stat(pid, tid)
            if schedule is None or stat is None:
                continue
            if activity := activity_of(pid, tid, stat.state, self._gil_addresses):
                self.readings[inner][activity] += 1
            # A thread that starts during the capture has spent all of its time in it.
            self._first.setdefault(inner, procfs.Schedule(0.0, 0.0) if self._has_read else schedule)
            self._last[inner] = schedule
        self._has_read = True

    def cpu_seconds(self, thread_id: int) -> float | None:
        if thread_id not in self._last:
            return None
        return self._last[thread_id].cpu_seconds - self._first[thread_id].cpu_seconds

    def has_worked(self, thread_id: int) -> bool:
        """Between the first reading and the last."""
        return (self.cpu_seconds(thread_id) or 0.0) > _WORKED_SECONDS

    def any_has_worked(self) -> bool:
        return any(map(self.has_worked, self._last))

    def run_queue_seconds(self) -> float:
        return sum(
            last.run_queue_seconds - self._first[i].run_queue_seconds for i, last in self._last.items()
        )

    def kernel_id(self, thread_id: int) -> int:
        """Turns a pthread id, which is all that py-spy may know before Python 3.11, into the kernel's."""
        if thread_id < 2**22:
            return thread_id
        known = self._last.keys() | self._threads().keys()
        with suppress(OSError), closing(ProcessMemory(self._target.pid)) as memory:
            for offset in PTHREAD_ID_OFFSETS:
                found = int.from_bytes(memory.read(thread_id + offset, 4), sys.byteorder)
                if found in known:
                    self._kernel_ids[thread_id] = found
                    break
        # The thread may have exited since it was last looked up.
        return self._kernel_ids.get(thread_id, thread_id)
