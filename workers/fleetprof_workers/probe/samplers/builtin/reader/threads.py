"""A thread of a process under inspection, and one reading of it."""

import time
from typing import TYPE_CHECKING, NamedTuple

from fleetprof_workers.probe.cpython.calls.statements import RunningStatement
from fleetprof_workers.probe.cpython.collector import RunningCollection
from fleetprof_workers.probe.cpython.exceptions import RaisedException
from fleetprof_workers.probe.cpython.requests.reader import RequestFacts
from fleetprof_workers.probe.cpython.runtime import ThreadState
from fleetprof_workers.probe.cpython.stacks import StackCopy
from fleetprof_workers.probe.linux.scheduler import ScheduledThread, SchedulerState

if TYPE_CHECKING:
    from fleetprof_workers.probe.native.copies import NativeCopy

# If we get a core this late, it is because its thread has gone to sleep or has used up its time slice.
LATE_SECONDS = 0.0005
# The kernel counts a thread's wait for a core once that is over. So if its counts of running and of waiting
# explain the time since the last tick to within this, it has not slept, and was running until now.
UNBROKEN_SECONDS = 150e-6
# Work that goes through more threads than this takes milliseconds.
MANY_THREADS = 32
# Over about the last 30 tries.
_MISS_WEIGHT, _MAX_MISS_SHARE = 1 / 30, 0.05
_KEEP_OFF_SECONDS = 10.0


class InspectedThread(ScheduledThread):
    def __init__(self, pid: int, thread_id: int, inner_id: int) -> None:
        super().__init__(pid, thread_id)
        # Its id in the target's PID namespace.
        self.inner_id = inner_id
        # Until states have been matched once after it had the time to start.
        self.may_be_starting = True
        self.states: list[ThreadState] = []
        self.has_been_read = False
        self.stops_in_a_row = 0
        self._miss_share = self._lends_again_at = 0.0

    @property
    def lends_its_core(self) -> bool:
        """A real-time thread is never delayed."""
        return not self.is_real_time and time.monotonic() >= self._lends_again_at

    def note_borrowing(self, *, missed: bool) -> None:
        """We missed it if we got its core only once it slept. Where that is common, the samples would
        leave out its short bursts of work, so for a while it is read from another core.
        """
        self._miss_share += (missed - self._miss_share) * _MISS_WEIGHT
        if self._miss_share > _MAX_MISS_SHARE:
            self._miss_share, self._lends_again_at = _MAX_MISS_SHARE, time.monotonic() + _KEEP_OFF_SECONDS


class ThreadReading(NamedTuple):
    position: SchedulerState
    # One for each interpreter in which the thread has a state.
    copies: list[StackCopy]
    holds_gil: bool
    # It left its core, or got one, between the caller's look at it and the copy.
    has_switched: bool = False
    collection: RunningCollection | None = None
    exception: RaisedException | None = None
    request: RequestFacts | None = None
    # Only of a thread that is running. A sleeping one's comes with its wait.
    statement: RunningStatement | None = None
    native: "NativeCopy | None" = None

    @property
    def is_cut(self) -> bool:
        """Known once it has been decoded."""
        return any(copy.is_cut for copy in self.copies)
