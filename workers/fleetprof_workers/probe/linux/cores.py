"""Moves this process between cores, to read a thread that is running without stopping it.

A thread that is off its core can't change its stack, and preemption sends it no signal. So the reader borrows
the thread's core for the length of one copy.
"""

import ctypes
import os
import resource
import struct
import time
from contextlib import suppress

from fleetprof.common.linux import libc
from fleetprof_workers.probe import arch
from fleetprof_workers.probe.linux import scheduler

_SCHED_SETATTR = arch.SYSTEM_CALLS.get("sched_setattr")
_SLICE_NANOSECONDS = 100_000
# The kernel kills a real-time process that runs for so long without a break.
_MAX_BURST_MICROSECONDS = 1_000_000
_LOWEST_REAL_TIME = os.sched_param(1)


class Cores:
    """It uses only the cores that this process was allowed when it was created. Close it to get them back."""

    def __init__(self) -> None:
        self._allowed = os.sched_getaffinity(0)
        self.borrowed: int | None = None
        # Whether to keep a borrowed core after a copy.
        self.stays = False
        # The CPU time that we have used on borrowed cores, up to our last move or sleep.
        self.borrowed_seconds = 0.0
        self._home = scheduler.our_core()
        self.may_be_real_time, self.is_real_time = True, False
        self._insists = False
        self._cpu_before_arrival = time.thread_time()
        self._arrival: float | None = None
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_RTTIME, (_MAX_BURST_MICROSECONDS, _MAX_BURST_MICROSECONDS))
        _ask_for_short_slices()

    def close(self) -> None:
        self.step_back()
        _move_to(self._allowed)

    def step_back(self) -> None:
        """Gives up a borrowed core and real-time priority. Call it before long work, to delay no target."""
        self._insists = False
        self.leave()
        self._become_ordinary()

    @property
    def has_choice(self) -> bool:
        return len(self._allowed) > 1

    def allows(self, core: int) -> bool:
        return core in self._allowed

    def borrow(self, core: int) -> bool:
        """Returns once we are on that core, or False if our cpuset has lost it."""
        if self.borrowed is None:
            self._home = scheduler.our_core()
        self._become_real_time()
        if core != scheduler.our_core():
            self._note_move()
        if not _move_to({core}):
            self._allowed.discard(core)
            self._become_ordinary()
            return False
        self.borrowed = core
        # A real-time process wakes on its last core anyway, and must be free to evade one of higher priority.
        if self.stays and self.is_real_time:
            _move_to(self._allowed)
        return True

    def leave(self) -> None:
        """Gives a borrowed core back, and keeps off it from now on."""
        if (core := self.borrowed) is None:
            return
        others = self._allowed - {core}
        if others:
            self._note_move()
            # Of several cores the kernel picks any, idle or not.
            if self._home in others and len(others) > 1:
                _move_to({self._home})
            _move_to(others)
        self.borrowed = None
        self._become_ordinary()

    def avoid(self, core: int) -> None:
        self.leave()
        _move_to(self._allowed - {core} or self._allowed)

    def insist(self) -> None:
        """Keeps real-time priority between copies too, where that is allowed, until `step_back`."""
        self._insists = True
        self._become_real_time()

    def end_turn(self, cpu_seconds: float | None = None) -> float:
        """Call it just before each sleep, or later with our CPU time as it was then. Returns that time."""
        self._note_move(cpu_seconds)
        return self._cpu_before_arrival

    def _note_move(self, cpu_seconds: float | None = None) -> None:
        cpu_seconds = max(cpu_seconds or time.thread_time(), self._cpu_before_arrival)
        if self.borrowed is not None and self.has_choice:
            self.borrowed_seconds += cpu_seconds - self._cpu_before_arrival
        self._cpu_before_arrival, self._arrival = cpu_seconds, None

    def arrival(self) -> float:
        """When we got the core that we are on, on that core's own clock."""
        if self._arrival is None:
            self._arrival = scheduler.own_arrival(self._cpu_before_arrival)
        return self._arrival

    def _become_real_time(self) -> None:
        """With CAP_SYS_NICE we then get any ordinary thread's core at once."""
        if self.may_be_real_time and not self.is_real_time:
            try:
                os.sched_setscheduler(0, os.SCHED_FIFO, _LOWEST_REAL_TIME)
                self.is_real_time = True
            except OSError:
                self.may_be_real_time = False

    def _become_ordinary(self) -> None:
        if self.is_real_time and not self._insists:
            self.is_real_time = False
            _ask_for_short_slices()


def _move_to(cores: set[int]) -> bool:
    """It fails if our cpuset has lost them."""
    try:
        os.sched_setaffinity(0, cores)
    except OSError:
        return False
    return True


def _ask_for_short_slices() -> None:
    """From Linux 6.12, a process with a shorter time slice usually gets its core as soon as it wakes."""
    nice = os.getpriority(os.PRIO_PROCESS, 0)
    attributes = struct.pack("=IIQiIQQQ", 48, os.SCHED_OTHER, 0, nice, 0, _SLICE_NANOSECONDS, 0, 0)
    if not _SCHED_SETATTR or libc.syscall(ctypes.c_long(_SCHED_SETATTR), 0, attributes, 0):
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
