"""Which threads of a process are blocked for good, as far as its readings show."""

from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.profile.frames.location import own_frame
from fleetprof.profile.frames.progress import is_unmoved, sign_of_progress
from fleetprof.profile.model import Process, Profile, Thread

# Over less time, a lock that is merely busy would look the same. A cycle needs no time at all.
MIN_BLOCKED_SECONDS = 0.5


def holder_of(process: Process, thread: Thread) -> Thread | None:
    holder = thread.lock.holder if thread.lock else None
    return next((other for other in process.threads if other.thread_id == holder), None)


def lock_cycle(process: Process, blocked: list[Thread]) -> list[Thread]:
    """Threads that each wait for a lock that the next one owns. Guessed holders don't count."""
    owners = {t.thread_id: t.lock.holder for t in blocked if t.lock and t.lock.owner_was_read}
    by_id = {thread.thread_id: thread for thread in blocked}
    for start in owners:
        path = [start]
        while (owner := owners.get(path[-1])) is not None and owner not in path:
            path.append(owner)
        if owner == start:
            return [by_id[thread_id] for thread_id in path]
    return []


def blocked_threads(profile: Profile, process: Process) -> list[Thread]:
    """Those that stayed blocked on a lock under the application's code, unless its holder is at work."""
    waiters = [thread for thread in process.threads if thread.lock_frame is not None and thread.dump]
    if not any(thread.progress for thread in process.threads):
        return _all_wait(profile, process, waiters)
    unmoved = [thread for thread in waiters if is_unmoved(profile, process, thread)]
    if process.watched_seconds < MIN_BLOCKED_SECONDS:
        return lock_cycle(process, unmoved)
    changing_hands = {t.lock_frame for t in waiters if sign_of_progress(profile, process, t)}

    def is_blocked(thread: Thread) -> bool:
        seen = set()
        while thread.thread_id not in seen and thread.lock and thread.lock_frame is not None:
            seen.add(thread.thread_id)
            holder = holder_of(process, thread)
            if thread.lock.holder is not None and holder is None:
                # A filter has left the holder out, and it may be at work.
                return False
            # A guess is by name, and objects share names. It can't clear a thread that may be in a cycle.
            if not thread.lock.owner_was_read and thread.lock.holds_another:
                return not (
                    holder and holder.lock_frame is None and _is_alone(thread, unmoved) and works(holder)
                )
            if holder is None:
                return thread.lock.owner_was_read or thread.lock_frame not in changing_hands
            if works(holder):
                return False
            thread = holder
        return True

    def works(thread: Thread) -> bool:
        return sign_of_progress(profile, process, thread) is not None

    return [thread for thread in unmoved if _runs_own_code(profile, thread) and is_blocked(thread)]


def _runs_own_code(profile: Profile, thread: Thread) -> bool:
    """The program that `python -c` runs has no file."""
    stack = profile.frames_of(thread.dump.stack) if thread.dump else []
    return bool(stack) and (own_frame(stack, profile.packages) is not None or stack[-1].file == "<string>")


def _is_alone(thread: Thread, unmoved: list[Thread]) -> bool:
    """Whether no other blocked thread holds a lock, so that there can't be a cycle."""
    return not any(other.lock and other.lock.holds_another for other in unmoved if other is not thread)


def _all_wait(profile: Profile, process: Process, waiters: list[Thread]) -> list[Thread]:
    """For a dump from an earlier agent, which has one reading: no thread is left to release a lock."""
    all_wait = all(thread.dump and thread.dump.activity == "lock" for thread in process.threads)
    return waiters if profile.kind in DUMP_KINDS and len(waiters) >= 2 and all_wait else []
