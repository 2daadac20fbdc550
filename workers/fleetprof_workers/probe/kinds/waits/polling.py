"""Tells a thread that only its own timer wakes from one that events wake."""

import time
from collections.abc import Mapping

from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.system_calls import SystemCall, Wait, current_call, wait_of

_MIN_READINGS = 5
# At the other readings it may be running, or waiting for the GIL.
_MIN_SHARE_IN_WAIT = 0.5
# CPython's switch interval, for which a thread sleeps while it waits for the GIL.
_GIL_SECONDS = 0.005
# psycopg uses up to 100 us of CPU time to go back to sleep, and 300 to end a statement and send another.
_IDLE_WAKE_SECONDS = 150e-6
# SQLite reads this much of its file's header each time that it asks for a lock again.
_RETRY_BYTES, _SPARE_RETRIES = 16, 2


class Poller:
    """Follows one thread for as long as it seems to repeat one wait that has a timeout."""

    def __init__(self, pid: int, thread_id: int) -> None:
        self._pid, self._thread_id = pid, thread_id
        self._transferred = procfs.transferred(pid, thread_id)
        self._is_ruled_out = self._woke_early = self._is_in_wait = False
        self._readings = self._readings_in_wait = 0
        # The call and its place on the stack, and the files that it waits on.
        self._call: SystemCall | None = None
        self.files: set[str] = set()
        self._timeout = 0.0
        # The thread's count of sleeps and the time, at the last reading.
        self._sleeps: int | None = None
        self._first_sleeps = 0
        self._read_at = time.monotonic()
        # A count of sleeps, and the earliest that the timer of the last of them can end.
        self._timer: tuple[int, float] | None = None
        # Its count of sleeps and its CPU time when it was last found in the wait.
        self._asleep_with: tuple[int, float] | None = None
        self._costliest_wake_seconds = 0.0

    def read(self, sleeps: int, cpu_seconds: float, counted_at: float) -> None:
        """`sleeps` is the thread's count of voluntary switches, read no earlier than `counted_at`."""
        if self._is_ruled_out:
            return
        self._first_sleeps = self._first_sleeps or sleeps
        if sleeps != self._sleeps or not self._is_in_wait:
            self._is_in_wait = self._read_wait(sleeps)
        if self._is_in_wait:
            if self._asleep_with and (woken := sleeps - self._asleep_with[0]):
                cost = (cpu_seconds - self._asleep_with[1]) / woken
                self._costliest_wake_seconds = max(self._costliest_wake_seconds, cost)
            self._asleep_with = sleeps, cpu_seconds
        self._sleeps, self._read_at = sleeps, counted_at
        self._readings += 1
        self._readings_in_wait += self._is_in_wait

    def _read_wait(self, sleeps: int) -> bool:
        pid, before = self._pid, time.monotonic()
        call = current_call(pid, self._thread_id)
        wait = wait_of(pid, call) if call else None
        now = time.monotonic()
        # If it has woken since it was counted, the call and its arguments may not belong together.
        status = procfs.status(pid, self._thread_id)
        if not call or status.get("voluntary_ctxt_switches") != str(sleeps) or status["State"][0] == "R":
            return False
        if call.name == "futex" and wait and wait.seconds is not None and wait.seconds <= _GIL_SECONDS:
            return False
        if wait is None or wait.seconds is None or not self._is_same(call, wait):
            self._is_ruled_out = True
            return False
        # A deadline shows only a part of the timeout. A timeout may also vary, as with a backoff.
        longest = max(self._timeout, wait.seconds)
        between = longest if wait.is_deadline else min(self._timeout, wait.seconds)
        self._timeout = longest if wait.is_deadline else wait.seconds
        began = self._read_at if self._sleeps not in (None, sleeps) else -float("inf")
        if self._timer and (woken := sleeps - self._timer[0]):
            # A timer never ends early. So if every sleep ran to its timeout, this one can't have begun before
            # `began`.
            began = max(began, self._timer[1] + (woken - 1) * between)
            self._woke_early |= began > now
        self._timer = sleeps, (before if wait.is_deadline else began) + wait.seconds
        return True

    def _is_same(self, call: SystemCall, wait: Wait) -> bool:
        files = {procfs.link(self._pid, descriptor) for descriptor in wait.descriptors}
        if self._call is None:
            self._call, self.files = call, files
        # The arguments may differ, since a timeout shrinks.
        return call._replace(arguments=()) == self._call._replace(arguments=()) and files == self.files

    @property
    def may_only_poll(self) -> bool:
        """Whether it has so far been found in one timed wait, and no event is known to have ended that."""
        return self._is_in_wait and not (self._is_ruled_out or self._woke_early)

    @property
    def stayed_in_one_wait(self) -> bool:
        return (
            not self._is_ruled_out
            and self._readings_in_wait >= max(_MIN_READINGS, _MIN_SHARE_IN_WAIT * self._readings)
            and not self._has_transferred()
        )

    def _has_transferred(self) -> bool:
        now, before = procfs.transferred(self._pid, self._thread_id), self._transferred
        is_plain_sleep = self._call is not None and "sleep" in self._call.name
        retries = (self._sleeps or 0) - self._first_sleeps + _SPARE_RETRIES if is_plain_sleep else 0
        return now.written != before.written or now.read - before.read > _RETRY_BYTES * retries

    def woke_only_by_timer(self, is_quiet: Mapping[str, bool], *, shares_gil: bool) -> bool:
        """`is_quiet` says of each TCP connection whether it has carried no data since the watch began."""
        if not all(is_quiet.get(file, True) for file in self.files):
            return False
        # Replies can arrive in step with the timer. On any other socket, only the work that they cause shows.
        has_unseen_traffic = any(file.startswith("socket:") for file in self.files - is_quiet.keys())
        if has_unseen_traffic and self._costliest_wake_seconds > _IDLE_WAKE_SECONDS:
            return False
        # Waiting for the GIL adds wake-ups. Their timing isn't needed if nothing else could end the wait.
        has_no_events = self._call and self._call.name != "futex" and self.files <= is_quiet.keys()
        return not self._woke_early or bool(shares_gil and has_no_events)
