"""Whether a thread made progress while its process was watched."""

from typing import Literal

from fleetprof.profile.frames.waits import collective_of, wakes_by_itself
from fleetprof.profile.model import Process, Profile, Thread

Sign = Literal["stack", "cpu", "wakeups"]

# As a share of the time watched. A wait that only polls uses less.
_WORKING_CPU = 0.02


def sign_of_progress(profile: Profile, process: Process, thread: Thread) -> Sign | None:
    """The strongest sign, or None if there is none or the thread wasn't watched."""
    progress, dump = thread.progress, thread.dump
    if progress is None or dump is None:
        return None
    is_new = len(progress.earlier_stacks) < process.dumps - 1
    if is_new or progress.locals_changed or any(stack != dump.stack for stack in progress.earlier_stacks):
        return "stack"
    stack = profile.frames_of(dump.stack)
    # NCCL and MPI spin while they wait, and never sleep.
    spins = not progress.wakeups and dump.active and collective_of(stack) is not None
    if progress.cpu_seconds > _WORKING_CPU * process.watched_seconds and not spins:
        return "cpu"
    # A thread that waits for the GIL wakes every few milliseconds to ask for it.
    if progress.wakeups and dump.activity != "gil" and not wakes_by_itself(stack, profile.packages):
        return "wakeups"
    return None


def is_unmoved(profile: Profile, process: Process, thread: Thread) -> bool:
    """False too if the thread wasn't watched."""
    return bool(thread.progress and thread.dump) and not sign_of_progress(profile, process, thread)


def is_working(profile: Profile, process: Process) -> bool:
    """Whether it both computed and waited, as a rank does that gets through its steps.

    If a thread is in a collective, only that thread counts: a logger's thread works on in a hung job.
    """
    watched = [(t.dump.stack, t.progress) for t in process.threads if t.dump and t.progress]
    in_collective = [pair for pair in watched if collective_of(profile.frames_of(pair[0])) is not None]
    woken = [(stack, progress) for stack, progress in in_collective or watched if progress.wakeups]
    if sum(progress.cpu_seconds for _, progress in woken) > _WORKING_CPU * process.watched_seconds:
        return True
    # On a crowded node a rank gets little CPU time, but its stack still changes.
    return any(earlier != stack for stack, progress in woken for earlier in progress.earlier_stacks)
