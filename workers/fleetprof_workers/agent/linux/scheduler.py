"""What the scheduler says of a thread: whether it is on a core, and how long it has run and waited."""

import ctypes
import os
import resource
import struct
import time
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from fleetprof.common.linux import libc
from fleetprof_workers.agent.linux import procfs

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}.get(os.uname().machine)
_SLICE_NANOSECONDS = 100_000
_MAX_BURST_MICROSECONDS = 250_000
_ATTEMPTS = 3
# Covers what we spend between our last reading of our CPU time and going to sleep.
_SWITCH_SECONDS = 20e-6


class Position(NamedTuple):
    # R, S, D, T, t or Z.
    state: str
    on_core: bool
    # The bytes of its schedstat file. They change whenever it gets or leaves a core, and at each timer tick.
    schedstat: bytes

    @property
    def cpu_seconds(self) -> float:
        return int(self.schedstat.split()[0]) / 1e9

    @property
    def arrivals(self) -> bytes:
        """The end of `schedstat`, which counts the times that it got a core."""
        return self.schedstat[self.schedstat.rindex(b" ") :]


class ScheduledThread:
    """Keeps the thread's files open, since opening one costs more than reading it.

    An open file is tied to the thread, so each method raises ProcessLookupError once it has exited.
    """

    def __init__(self, pid: int, thread_id: int) -> None:
        self.pid, self.thread_id = pid, thread_id
        self._files: dict[str, int] = {}
        self._schedstat: int | None = self._open("schedstat")
        # Some kernels now and then fail to count an arrival, and the two counts stay that far apart.
        self._missed_arrivals = 0
        self._last = (b"", 0)

    def _open(self, name: str) -> int:
        try:
            self._files[name] = os.open(f"/proc/{self.pid}/task/{self.thread_id}/{name}", os.O_RDONLY)
        except FileNotFoundError:
            raise ProcessLookupError from None
        return self._files[name]

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])
        self._schedstat = None

    def schedstat(self) -> bytes:
        """Nanoseconds on a core, nanoseconds waiting for one, and the number of arrivals on one."""
        if self._schedstat is None:
            raise ProcessLookupError
        return os.pread(self._schedstat, 128, 0)

    def position(self) -> Position:
        """A thread is on a core when it has arrived on one more often than it has been switched out."""
        schedstat = self.schedstat()
        status_file = self._files.get("status") or self._open("status")
        for _ in range(_ATTEMPTS):
            status = os.pread(status_file, 65536, 0)
            before, schedstat = schedstat, self.schedstat()
            state = chr(status[status.index(b"\nState:\t") + 8])
            arrivals = schedstat[schedstat.rindex(b" ") :]
            if before.endswith(arrivals):
                break
        else:
            return Position(state, state == "R", schedstat)
        counts = status[status.rindex(b"\nvoluntary_ctxt_switches:") :].split(None, 4)
        switches = int(counts[1]) + int(counts[3])
        # If its run time has grown since we last looked, and it hasn't been switched out, it is on a core.
        run_time, earlier_switches = self._last
        has_run = earlier_switches == switches and not before.startswith(run_time)
        self._missed_arrivals = max(self._missed_arrivals, switches + has_run - int(arrivals))
        self._last = (schedstat[: schedstat.index(b" ") + 1], switches)
        return Position(state, state == "R" and int(arrivals) + self._missed_arrivals > switches, schedstat)

    def is_on_our_core(self) -> bool:
        """Whether it last ran on the core that this process is running on."""
        fields = os.pread(self._files.get("stat") or self._open("stat"), 4096, 0).rpartition(b") ")[2].split()
        return bool(int(fields[36]) == libc.sched_getcpu())

    def last_ran_at(self) -> float | None:
        """In seconds, on its core's own clock. None if the kernel was built without scheduler debugging."""
        if not has_debug_files():
            return None
        return _exec_start(os.pread(self._files.get("sched") or self._open("sched"), 256, 0))


def _exec_start(sched: bytes) -> float:
    return float(sched.partition(b"\nse.exec_start")[2].split(None, 2)[1]) / 1000


@cache
def has_debug_files() -> bool:
    return b"\nse.exec_start" in (procfs.read("/proc/self/sched") or b"")


def keeps_statistics() -> bool:
    fields = procfs.read_text("/proc/self/schedstat").split()
    return len(fields) == 3 and fields[2] != "0"


def own_arrival(cpu_seconds_at_sleep: float) -> float:
    """When this process last got its core, on that core's own clock, given its CPU time when it slept."""
    # Reading our CPU time also brings exec_start up to date.
    awake_seconds = time.thread_time() - cpu_seconds_at_sleep
    return _exec_start(procfs.read("/proc/self/sched", 256) or b"") - awake_seconds - _SWITCH_SECONDS


def ask_for_short_slices() -> None:
    """From Linux 6.12, a process with a shorter time slice usually gets its core as soon as it wakes."""
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    if _SCHED_SETATTR:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        attributes = struct.pack("=IIQiIQQQ", 48, os.SCHED_OTHER, 0, nice, 0, _SLICE_NANOSECONDS, 0, 0)
        libc.syscall(ctypes.c_long(_SCHED_SETATTR), 0, attributes, 0)


def ask_for_real_time() -> None:
    """With CAP_SYS_NICE, it always does. The kernel then kills it if it runs for long without a break."""
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_RTTIME, (_MAX_BURST_MICROSECONDS, _MAX_BURST_MICROSECONDS))
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
