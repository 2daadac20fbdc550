"""The states of a target's threads, from /proc. Reading them neither pauses nor wakes a thread."""

import os
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from fleetprof.profile.model import Activity
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.process.interpreter import static_data
from fleetprof_workers.agent.process.target import Target

_MACHINE = os.uname().machine
# futex, and restart_syscall, which stands for a timed wait that ptrace has interrupted.
_FUTEX, _RESTART = {"x86_64": ("202", "219"), "aarch64": ("98", "128")}.get(_MACHINE, ("", ""))
# Where a pthread keeps the kernel's id: in glibc, then in musl.
_KERNEL_ID_OFFSETS = {"x86_64": (0x2D0, 0x30), "aarch64": (0xD0, 0x20)}.get(_MACHINE, ())


class ThreadState(NamedTuple):
    state: str
    # None while it is stopped, or if the kernel doesn't show its system call.
    activity: Activity | None


class ThreadWatch:
    """Thread ids here are those of the target's PID namespace, which the target itself sees."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._translate = not target.shares_namespace("pid")
        self.main_thread_id = procfs.inner_id(target.pid) if self._translate else target.pid
        self._inner_ids: dict[int, int] = {}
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

    def _state(self, tid: int) -> ThreadState | None:
        found = procfs.stat(self._target.pid, tid)
        if found is None:
            return None
        if found.state != "S":
            known: dict[str, Activity] = {"R": "running", "D": "other"}
            return ThreadState(found.state, known.get(found.state))
        call = procfs.read_text(f"/proc/{self._target.pid}/task/{tid}/syscall").split()
        if len(call) < 2:
            return ThreadState("S", "running" if call == ["running"] else None)
        if call[0] != _FUTEX and not (call[0] == _RESTART and "futex" in (self._wait_channel(tid) or "")):
            return ThreadState("S", "other")
        address = int(call[1], 16)
        return ThreadState("S", "gil" if any(address in span for span in self._gil_addresses) else "lock")

    def _wait_channel(self, tid: int) -> str | None:
        channel = procfs.read_text(f"/proc/{self._target.pid}/task/{tid}/wchan").strip()
        return channel if channel not in ("", "0") else None

    def snapshot(self) -> dict[int, tuple[ThreadState, str | None]]:
        """Each thread's state and wait channel."""
        return {
            inner: (state, self._wait_channel(tid))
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

    def run_queue_seconds(self) -> float:
        return sum(
            last.run_queue_seconds - self._first[i].run_queue_seconds for i, last in self._last.items()
        )

    def kernel_id(self, thread_id: int) -> int:
        """Turns a pthread id, which is all that py-spy may know before Python 3.11, into the kernel's."""
        if thread_id < 2**22:
            return thread_id
        known = self._last.keys() | self._threads().keys()
        with (
            suppress(OSError, OverflowError),
            open(f"/proc/{self._target.pid}/mem", "rb", buffering=0) as memory,
        ):
            for offset in _KERNEL_ID_OFFSETS:
                found = int.from_bytes(os.pread(memory.fileno(), 4, thread_id + offset), sys.byteorder)
                if found in known:
                    return found
        return thread_id
