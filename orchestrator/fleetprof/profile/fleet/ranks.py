"""The ranks of a distributed job in a dump: which are missing, and what each waits for."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fleetprof.model.summary import MissingMember
from fleetprof.profile.fleet.members import main_first, rank_of
from fleetprof.profile.meaning.application import own_frame, representative_frame, since_fork
from fleetprof.profile.meaning.classify import classify, collective_of
from fleetprof.profile.meaning.progress import LOADER_ROLES, sign_of_progress
from fleetprof.profile.model import Profile, ProfiledProcess
from fleetprof.profile.samples import StackFrame

# The label comes from the target, and a list of this many numbers is still small.
MAX_WORLD_SIZE = 2**17
_QUEUE_FILES = ("/multiprocessing/queues.py", "/multiprocessing/connection.py")


class CollectiveWait(NamedTuple):
    collective: str
    # The application's frames that lead to it, outermost first.
    callers: tuple[StackFrame, ...]


class LoaderWait(NamedTuple):
    rank: ProfiledProcess
    loader_pid: int
    place: StackFrame
    # How many more of its loaders are at work.
    others: int


def ranks_in(profile: Profile) -> list[tuple[int, ProfiledProcess]]:
    """By number. A process that starts other ranks, as under `srun` with `spawn`, is only their launcher."""
    ranks = [(rank, p) for p in profile.processes if (rank := rank_of(p.labels)) is not None]
    launchers = {(process.node_id, process.parent_pid) for _, process in ranks}
    # A rank's helpers inherit its variables, and Lightning's first rank starts the others.
    known = {(process.node_id, rank) for rank, process in ranks if process.membership}
    ranks = [
        (rank, each)
        for rank, each in ranks
        if each.membership or not ((each.node_id, each.pid) in launchers or (each.node_id, rank) in known)
    ]
    return sorted(ranks, key=lambda pair: pair[0])


def jobs_in(profile: Profile) -> dict[tuple[str, str], list[tuple[int, ProfiledProcess]]]:
    """The ranks of each job. Jobs are told apart by their size and their Slurm job."""
    jobs = defaultdict(list)
    for rank, process in ranks_in(profile):
        labels = process.labels
        jobs[labels.get("world_size", ""), labels.get("slurm_job", "")].append((rank, process))
    return jobs


def missing_ranks(profile: Profile, missing: Sequence[MissingMember]) -> list[int]:
    """The ranks that a job should have, but no member has. A member whose dump failed counts as present."""
    absent: set[int] = set()
    for (size, _), ranks in jobs_in(profile).items():
        if size.isascii() and size.isdigit() and int(size) <= MAX_WORLD_SIZE:
            absent |= set(range(int(size))) - {rank for rank, _ in ranks}
    return sorted(absent - {member.rank for member in missing})


def collective_wait(profile: Profile, process: ProfiledProcess) -> CollectiveWait | None:
    """The collective in which any of its threads waits. None if it is seen to complete collectives."""
    for thread in main_first(profile, process):
        stack = profile.frames_of(thread.dump.stack) if thread.dump else []
        if (depth := collective_of(stack)) is None:
            continue
        sign = sign_of_progress(profile, process, thread)
        # A backward pass is mostly computation, so it is a wait only if the thread is seen to be asleep.
        is_backward = stack[depth].function.endswith("backward")
        if is_backward and not (thread.progress and thread.dump and not thread.dump.active and not sign):
            continue
        if sign in (None, "wakeups"):
            callers = tuple(frame for frame in stack[:depth] if profile.is_application(frame.file))
            return CollectiveWait(stack[depth].function, callers)
    return None


def loader_waits(profile: Profile) -> list[LoaderWait]:
    """The processes that stayed waiting while one of their own data loaders was at work, or stuck."""
    loaders: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)
    for process in profile.processes:
        for child in process.children:
            if child.stack is not None:
                loaders[process.node_id, process.pid][child.pid] = child.stack
        main = next((thread.dump for thread in main_first(profile, process)), None)
        if main and process.labels.get("role") in LOADER_ROLES:
            loaders[process.node_id, process.parent_pid][process.pid] = main.stack
    waits = []
    for process in profile.processes:
        own = loaders.get((process.node_id, process.pid))
        if not own or not _waits_for_children(profile, process):
            continue
        busy = {pid: place for pid, stack in sorted(own.items()) if (place := _working_place(profile, stack))}
        if busy:
            pid = next(iter(busy))
            waits.append(LoaderWait(process, pid, busy[pid], len(busy) - 1))
    return sorted(waits, key=lambda wait: rank_of(wait.rank.labels) or 0)


def _waits_for_children(profile: Profile, process: ProfiledProcess) -> bool:
    for thread in process.threads:
        if not thread.dump or sign_of_progress(profile, process, thread) in ("stack", "cpu"):
            continue
        stack = profile.frames_of(thread.dump.stack)
        wait = classify(stack, profile.packages).wait
        # A loader of the application's own is read through a queue or a pipe.
        reads = wait and any("/multiprocessing/" in frame.file for frame in since_fork(stack)[-4:])
        is_own = own_frame(stack, profile.packages) and collective_of(stack) is None
        is_stuck_rank = rank_of(process.labels) is not None and not sign_of_progress(profile, process, thread)
        if wait == "loader" or (reads and is_own and is_stuck_rank):
            return True
    return False


def _working_place(profile: Profile, stack: int) -> StackFrame | None:
    """None for a loader that waits for its next task, or for room in its queue."""
    frames = since_fork(profile.frames_of(stack))
    on_queue = any(frame.file.endswith(_QUEUE_FILES) for frame in frames)
    if on_queue or (classify(frames).status == "idle" and not own_frame(frames, profile.packages)):
        return None
    return representative_frame(frames, 0, profile.packages)


def describe_loader_wait(wait: LoaderWait, place: str) -> str:
    return f"waits for its loader, pid {wait.loader_pid}, which is in {place}"
