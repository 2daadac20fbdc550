"""What the scheduler says of a thread: whether it is on a core, and how long it has run and waited."""

import os
import time
from functools import cache
from typing import NamedTuple

from fleetprof.common.linux import libc
from fleetprof_workers.probe.linux import procfs

_ATTEMPTS = 3
# Covers what we spend between our last reading of our CPU time and going to sleep.
_SWITCH_SECONDS = 20e-6
# Fields of a thread's stat file, counted from its state.
_CORE, _POLICY = 36, 38
_FAIR_POLICIES = {b"%d" % policy for policy in (os.SCHED_OTHER, os.SCHED_BATCH, os.SCHED_IDLE)}

our_core = libc.sched_getcpu


class SchedulerState(NamedTuple):
    # R, S, D, T, t or Z.
    state: str
    on_core: bool
    # It was last on the core that we are on, so it can't be running.
    is_on_our_core: bool
    # The bytes of its schedstat file. They change whenever it gets or leaves a core, and at each timer tick.
    schedstat: bytes

    @property
    def may_be_running(self) -> bool:
        """Unlike `on_core`, this doesn't depend on the kernel having counted every arrival."""
        return self.state == "R" and not self.is_on_our_core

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
        self.schedstat_file, self._stat = self._open("schedstat"), b""
        # Some kernels now and then fail to count an arrival, and the two counts stay that far apart.
        self._missed_arrivals = 0
        self._last = (b"", 0)
        # As of the last reading of its stat file.
        self.core, self.is_real_time = -1, False

    def _open(self, name: str) -> int:
        try:
            self._files[name] = os.open(f"/proc/{self.pid}/task/{self.thread_id}/{name}", os.O_RDONLY)
        except FileNotFoundError:
            raise ProcessLookupError from None
        return self._files[name]

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])
        self.schedstat_file = -1

    def schedstat(self) -> bytes:
        """Nanoseconds on a core, nanoseconds waiting for one, and the number of arrivals on one."""
        if self.schedstat_file < 0:
            raise ProcessLookupError
        return os.pread(self.schedstat_file, 128, 0)

    def position(self, schedstat: bytes = b"") -> SchedulerState:
        """Give it `schedstat` if that has just been read."""
        schedstat = schedstat or self.schedstat()
        if self.core == our_core():
            state = self._read_stat()
            if self.core == our_core():
                return SchedulerState(state, False, True, schedstat)
        state, on_core, schedstat = self._count_switches(schedstat)
        if state != "R":
            return SchedulerState(state, False, False, schedstat)
        state = self._read_stat()
        is_on_our_core = self.core == our_core()
        on_core = on_core and state == "R" and not is_on_our_core
        return SchedulerState(state, on_core, is_on_our_core, schedstat)

    def has_stayed(self, position: SchedulerState) -> bool:
        """Whether it has not run since that position, at which it wasn't running."""
        is_awake = not position.is_on_our_core and self.is_runnable()
        return not is_awake and self.schedstat() == position.schedstat

    def locate(self) -> None:
        """Updates `core`, which `position` does only for a thread that is runnable, or was on our core."""
        self._read_stat()

    def is_runnable(self) -> bool:
        return self._read_stat() == "R"

    def signs_of_waiting(self) -> tuple[int, int, bytes, bytes]:
        """For a thread that was last seen runnable: the descriptors of its schedstat and stat files, and how
        the second starts and ends for as long as it is runnable on the same core, with the same policy.
        """
        name, _, rest = self._stat.rpartition(b") ")
        return self.schedstat_file, self._files["stat"], name + b") R", b" " + rest.split(None, _CORE)[_CORE]

    def _read_stat(self) -> str:
        """Returns its state."""
        stat = self._stat = os.pread(self._files.get("stat") or self._open("stat"), 1024, 0)
        fields = stat.rpartition(b") ")[2].split(None, _POLICY + 1)
        self.core, self.is_real_time = int(fields[_CORE]), fields[_POLICY] not in _FAIR_POLICIES
        return fields[0].decode()

    def _count_switches(self, schedstat: bytes) -> tuple[str, bool, bytes]:
        """A thread is on a core when it has arrived on one more often than it has been switched out."""
        status_file = self._files.get("status") or self._open("status")
        for _ in range(_ATTEMPTS):
            status = os.pread(status_file, 65536, 0)
            before, schedstat = schedstat, self.schedstat()
            state = chr(status[status.index(b"\nState:\t") + 8])
            arrivals = schedstat[schedstat.rindex(b" ") :]
            if before.endswith(arrivals):
                break
        else:
            return state, True, schedstat
        counts = status[status.rindex(b"\nvoluntary_ctxt_switches:") :].split(None, 4)
        switches = int(counts[1]) + int(counts[3])
        # If its run time has grown since we last looked, and it hasn't been switched out, it is on a core.
        run_time, earlier_switches = self._last
        has_run = earlier_switches == switches and not before.startswith(run_time)
        self._missed_arrivals = max(self._missed_arrivals, switches + has_run - int(arrivals))
        self._last = (schedstat[: schedstat.index(b" ") + 1], switches)
        return state, int(arrivals) + self._missed_arrivals > switches, schedstat

    def system_call(self) -> bytes:
        """The line of its `syscall` file. Empty if the kernel doesn't show it."""
        try:
            return os.pread(self._files.get("syscall") or self._open("syscall"), 256, 0)
        except PermissionError:
            return b""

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


def own_clock() -> float:
    """The time on the clock of the core that this process is on."""
    # Reading our CPU time brings exec_start up to date.
    time.thread_time()
    return _exec_start(procfs.read("/proc/self/sched", 256) or b"")


def own_arrival(cpu_seconds_before: float) -> float:
    """When this process last got its core, on that core's own clock, given its CPU time just before."""
    awake_seconds = time.thread_time() - cpu_seconds_before
    return own_clock() - awake_seconds - _SWITCH_SECONDS
