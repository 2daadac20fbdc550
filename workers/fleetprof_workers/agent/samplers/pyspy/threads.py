"""The states of a target's threads, from /proc. Reading them neither pauses nor wakes a thread."""

import sys
from collections import Counter, defaultdict
from contextlib import closing, suppress
from functools import cached_property
from typing import NamedTuple

from fleetprof.profile.model import Activity
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.linux.activity import PTHREAD_ID_OFFSETS, activity_of, wait_channel
from fleetprof_workers.agent.linux.process_memory import ProcessMemory
from fleetprof_workers.agent.process.interpreter import static_data
from fleetprof_workers.agent.process.target import TargetProcess

# More CPU time than a sleeping thread uses when a pause wakes it.
_WORKED_SECONDS = 0.001


class KernelState(NamedTuple):
    state: str
    # None while it is stopped, or if the kernel doesn't show its system call.
    activity: Activity | None


class ThreadWatch:
    """Thread ids here are those of the target's PID namespace, which the target itself sees."""

    def __init__(self, target: TargetProcess) -> None:
        self._target = target
        self._translate = not target.shares_namespace("pid")
        self.main_thread_id = procfs.inner_id(target.pid) if self._translate else target.pid
        self._inner_ids: dict[int, int] = {}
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
        tids = procfs.thread_ids(self._target.pid)
        if not self._translate:
            return {tid: tid for tid in tids}
        for tid in tids:
            if tid not in self._inner_ids:
                self._inner_ids[tid] = procfs.inner_id(self._target.pid, tid)
        return {self._inner_ids[tid]: tid for tid in tids}

    def _state(self, tid: int) -> KernelState | None:
        found = procfs.stat(self._target.pid, tid)
        return found and KernelState(
            found.state, activity_of(self._target.pid, tid, found.state, self._gil_addresses)
        )

    def snapshot(self) -> dict[int, tuple[KernelState, str | None]]:
        """Each thread's state and wait channel."""
        return {
            inner: (state, wait_channel(self._target.pid, tid))
            for inner, tid in self._threads().items()
            if (state := self._state(tid))
        }

    def read(self) -> None:
        """Takes one reading of every thread."""
        for inner, tid in self._threads().items():
            state, schedule = self._state(tid), procfs.schedule(self._target.pid, tid)
            if state is None or schedule is None:
                continue
            if state.activity:
                self.readings[inner][state.activity] += 1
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
