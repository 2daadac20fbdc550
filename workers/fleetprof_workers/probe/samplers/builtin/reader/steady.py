"""Ticks for a process in which one thread runs without a break, on the core that we sleep on.

The whole of such a tick delays that thread, and Python is several times slower just after a sleep. So this
loop does no more than copy the stack and check that nothing else has changed. An ordinary tick takes about
three times as long.
"""

import os
import random
import select
import time
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple

from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.repeats import Repeat, Repeats
from fleetprof_workers.probe.cpython.stacks import StackCopy
from fleetprof_workers.probe.linux import procfs, scheduler
from fleetprof_workers.probe.samplers.builtin.reader.copying import CallContext, Glance
from fleetprof_workers.probe.samplers.builtin.reader.threads import UNBROKEN_SECONDS, InspectedThread
from fleetprof_workers.probe.samplers.builtin.reader.tracks import Track

if TYPE_CHECKING:
    from fleetprof_workers.probe.native.copies import NativeCopy

# The process's CPU clock shows whether a parked or a new thread has run. It is read at one tick in so many.
CLOCK_TICKS = 5
# The CPU time of going to sleep and of waking.
_WAKING_SECONDS = 15e-6
# Interrupts, and the host of a virtual machine, take this much from any thread now and then.
_MAX_LOST_SECONDS = 0.0015
_SCHEDSTAT_BYTES, _STAT_BYTES = 128, 1024

# Whether the thread holds the GIL, its context's version if it runs a loop, its collection and exception.
SteadyFacts = tuple[bool, int | None, Glance]
# Its time, the thread's schedstat, its stack, and the rest.
_Tick = tuple[float, bytes, StackCopy | Repeat, SteadyFacts, CallContext, "NativeCopy | None"]


class TickSlots(NamedTuple):
    """Consecutive slots of time, for one tick each. The first tick's moment has been drawn already."""

    start: float
    seconds: float
    number: int
    first_due_at: float


class SteadyBaseline(NamedTuple):
    """As of the last tick: its time, the thread's time awake, and all other threads' CPU time, in ns."""

    at: float
    awake_time: int
    others_time: int


class SteadyTicks(NamedTuple):
    ticks: list[_Tick]
    # When the next tick is due. It has passed if that tick found a change, and is an ordinary tick's to take.
    due_at: float
    # About our CPU time when we last went to sleep.
    own_cpu: float


def preempted_at(schedstat: bytes) -> scheduler.SchedulerState:
    """Where a steady tick found its thread."""
    return scheduler.SchedulerState("R", on_core=False, is_on_our_core=True, schedstat=schedstat)


def take_steady_ticks(
    repeats: Repeats,
    thread: InspectedThread,
    others: Sequence[Track],
    slots: TickSlots,
    expected: SteadyBaseline,
    wake_on: Sequence[int],
    read_facts: Callable[[], SteadyFacts | None],
    read_context: Callable[[StackCopy], CallContext],
    read_native: "Callable[[], NativeCopy | None] | None",
) -> SteadyTicks:
    """It ends early on input at `wake_on`, if the thread lost our core meanwhile, if another ran, or if
    `read_facts` or `read_native` returns None.
    """
    pread, monotonic, our_core, copy_stack = os.pread, time.monotonic, scheduler.our_core, repeats.copy
    pid, core, due_at = thread.pid, thread.core, slots.first_due_at
    last_at, awake_time, others_time = expected
    schedstat_file, stat_file, runnable, on_its_core = thread.signs_of_waiting()
    files, still = [track.thread.schedstat_file for track in others], [track.schedstat for track in others]
    sizes, starts, slot_start, slot_seconds = repeat(_SCHEDSTAT_BYTES), repeat(0), slots.start, slots.seconds
    ticks: list[_Tick] = []
    now = monotonic()
    try:
        for number in range(1, slots.number + 1):
            has_input = select.select(wake_on, (), (), max(due_at - monotonic(), 0))[0]
            native = read_native() if read_native and not has_input else None
            if read_native and not native:
                break
            now, schedstat = (
                native.preempted_at if native else monotonic(),
                pread(schedstat_file, _SCHEDSTAT_BYTES, 0),
            )
            run_time, wait_time, _ = map(int, schedstat.split())
            lost_seconds = now - last_at - (run_time + wait_time - awake_time) * 1e-9
            if has_input or lost_seconds > _MAX_LOST_SECONDS or now - due_at > slot_seconds:
                break
            if files and [*map(pread, files, sizes, starts)] != still:
                break
            is_thorough = lost_seconds > UNBROKEN_SECONDS or number % CLOCK_TICKS == 1
            if is_thorough and procfs.cpu_nanoseconds(pid) - run_time != others_time:
                break
            if not (facts := read_facts()):
                break
            copy = copy_stack()
            tick = (
                now,
                schedstat,
                copy,
                facts,
                read_context(copy) if isinstance(copy, StackCopy) else (copy[2], None),
                native,
            )
            # Its counts make it almost certain that it waits for our core. That is enough for a repeat, whose
            # functions are those of a stack that was proven, unless a native stack must fit it.
            if is_thorough or native or isinstance(tick[2], StackCopy):
                stat = pread(stat_file, _STAT_BYTES, 0)
                is_waiting = stat.startswith(runnable) and stat.endswith(on_its_core) and our_core() == core
                if not is_waiting or pread(schedstat_file, _SCHEDSTAT_BYTES, 0) != schedstat:
                    raise BadRead("the thread may have run")
            ticks.append(tick)
            last_at, awake_time, slot_start = now, run_time + wait_time, slot_start + slot_seconds
            due_at = slot_start + random.random() * slot_seconds
    except (BadRead, ProcessLookupError):
        repeats.forget()
    return SteadyTicks(ticks, due_at, time.thread_time() - (monotonic() - now) - _WAKING_SECONDS)
