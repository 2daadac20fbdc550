"""Whether a thread made progress while its process was watched."""

from typing import Literal

from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.profile.meaning.classify import classify, collective_of
from fleetprof.profile.meaning.known_frames import roles
from fleetprof.profile.model import Activity, Profile, ProfiledProcess, Thread

LOADER_ROLES = ("data-loader", "multiprocessing-child")
Sign = Literal["stack", "cpu", "wakeups"]

# As a share of the time watched. A wait that only polls uses less.
_WORKING_CPU = 0.02
# While another thread wants the GIL, one that runs Python code gives it up every 5 ms.
_GIL_SECONDS = 0.1
_GIL_SHARE, _ASKING_SECONDS, _ASKING_WAKEUPS = 0.75, 100e-6, 10
# With fewer readings of a thread's state than this, no share is computed.
MIN_READINGS = 8
# A thread that begins its wait during a profile wakes a few times on the way there.
_SETTLED_SHARE, _SETTLED_SECONDS, _SETTLING_WAKEUPS = 0.9, 1.0, 10


def sign_of_progress(profile: Profile, process: ProfiledProcess, thread: Thread) -> Sign | None:
    """The strongest sign, or None if there is none or the thread wasn't watched."""
    progress, dump = thread.progress, thread.dump
    if progress is None or dump is None:
        return None
    is_new = len(progress.earlier_stacks) < process.dumps - 1
    has_moved = not all(profile.same_frames(stack, dump.stack) for stack in progress.earlier_stacks)
    if is_new or progress.locals_changed or has_moved:
        return "stack"
    stack = profile.frames_of(dump.stack)
    # NCCL and MPI spin while they wait, and so does a regular expression that backtracks.
    is_one_call = progress.frames_changed is False or collective_of(stack) is not None
    is_one_call |= "device" in roles(stack[-1])
    if computes(process, thread):
        return None if is_one_call and dump.active and (not progress.wakeups or progress.polls) else "cpu"
    status, wait, *_ = classify(stack, profile.packages)
    polls = progress.polls and not progress.frames_changed
    has_timer = polls or wait == "loader" or (status == "idle" and wait not in ("item", "accept"))
    # A thread that waits for the GIL wakes every few milliseconds to ask for it.
    did_more = sum(thread.readings.values()) >= MIN_READINGS and waiting_share(thread, "gil") < _GIL_SHARE
    only_asked = dump.activity == "gil" and not did_more
    return "wakeups" if progress.wakeups and not (only_asked or has_timer) else None


def computes(process: ProfiledProcess, thread: Thread) -> bool:
    return bool(thread.progress and thread.progress.cpu_seconds > _WORKING_CPU * process.watched_seconds)


def is_working(profile: Profile, process: ProfiledProcess) -> bool:
    """Whether it both computed and waited, as a rank does that gets through its steps.

    If a thread is in a collective, only that thread counts: a logger's thread works on in a hung job.
    """
    watched = [(t.dump.stack, t.progress) for t in process.threads if t.dump and t.progress]
    in_collective = [pair for pair in watched if collective_of(profile.frames_of(pair[0])) is not None]
    woken = [(stack, progress) for stack, progress in in_collective or watched if progress.wakeups]
    if sum(progress.cpu_seconds for _, progress in woken) > _WORKING_CPU * process.watched_seconds:
        return True
    # On a crowded node a rank gets little CPU time, but its stack still changes.
    return any(
        not profile.same_frames(earlier, stack)
        for stack, progress in woken
        for earlier in progress.earlier_stacks
    )


def has_settled(profile: Profile, thread: Thread) -> bool:
    """Whether a thread reached a wait after a wall profile's opening dump, and then never left it."""
    if profile.kind != "wall" or not thread.runs or not thread.progress:
        return False
    stack, _, seconds = profile.heaviest_run(thread.runs)
    is_long = seconds >= max(_SETTLED_SECONDS, _SETTLED_SHARE * sum(run.weight for run in thread.runs))
    is_new = thread.dump is None or not profile.same_frames(thread.dump.stack, stack)
    is_quiet = thread.progress.wakeups <= _SETTLING_WAKEUPS and thread.readings.get("running", 0) <= 1
    return is_long and is_new and is_quiet and profile.same_frames(thread.runs[-1].stack, stack)


def waiting_share(thread: Thread, activity: Activity) -> float:
    """By the kernel's readings. A dump has one."""
    if (readings := sum(thread.readings.values())) >= MIN_READINGS:
        return thread.readings.get(activity, 0) / readings
    return float(not readings and thread.dump is not None and thread.dump.activity == activity)


def waited_for_gil(thread: Thread) -> bool:
    """A thread that waits for the GIL wakes every 5 ms to ask again, so a dump may find it running."""
    if not (seen := thread.progress) or seen.wakeups < _ASKING_WAKEUPS:
        return False
    is_asking = thread.dump and thread.dump.active and not (thread.dump.owns_gil or thread.readings)
    only_asked = bool(is_asking) and seen.cpu_seconds < _ASKING_SECONDS * seen.wakeups
    return waiting_share(thread, "gil") > 0.5 or only_asked


def gil_holder(profile: Profile, process: ProfiledProcess) -> Thread | None:
    """The thread that keeps the GIL through long calls, while others want it."""
    watched = [(thread, thread.progress) for thread in process.threads if thread.progress]
    if not any(map(waited_for_gil, process.threads)):
        return None
    # If other threads use much CPU time too, the busy thread must have released the GIL.
    cpu_seconds = sum(max(seen.cpu_seconds - _ASKING_SECONDS * seen.wakeups, 0) for _, seen in watched)
    for thread, seen in watched:
        owns = bool(thread.dump and thread.dump.owns_gil)
        sleeps_with_it = owns and not seen.wakeups and thread.dump is not None and not thread.dump.active
        runs_with_it = seen.cpu_seconds >= max(_GIL_SECONDS * (seen.wakeups + 1), _GIL_SHARE * cpu_seconds)
        if sleeps_with_it or (runs_with_it and (owns or profile.kind not in DUMP_KINDS)):
            return thread
    return None
