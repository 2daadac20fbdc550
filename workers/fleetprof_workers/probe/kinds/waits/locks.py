"""Finding the threads that wait for a lock, as opposed to a queue or an event, and those that hold it."""

import re
from functools import cache

from fleetprof.profile.meaning.application import since_fork
from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.model import LockWait, ProfiledProcess, Thread
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.process.sources import Sources
from fleetprof_workers.probe.process.target import TargetProcess

_LOCK_NAME = re.compile("lock|mutex", re.IGNORECASE)


def mark_lock_waits(
    capture: Capture, target: TargetProcess, process: ProfiledProcess, waits: list[tuple[Thread, int]]
) -> None:
    """Sets `lock_frame` and `lock` at the first of each thread's stacks in `waits` that takes a lock."""
    profile, sources = capture.profile, Sources(target) if waits else None
    # The sampler may have found the lock itself, but only in the dump.
    read = {thread.thread_id: thread.lock for thread, _ in waits}
    for thread, stack in waits:
        in_python = [frame for frame in profile.frames_of(stack) if frame.file.endswith((".py", ">"))]
        if not (in_python and sources) or thread.lock_frame is not None:
            continue
        meaning, thread.lock = classify(in_python, profile.packages), None
        frame = in_python[-1 if meaning.depth is None else meaning.depth - 1]
        lock = (
            read[thread.thread_id] if thread.dump and profile.same_frames(thread.dump.stack, stack) else None
        )
        # Queues, events and futures are built on locks too.
        if meaning.wait in (None, "lock") and (lock or sources.takes_a_lock(frame)):
            thread.lock_frame, thread.lock = capture.table.frame(frame), lock or LockWait()
    if sources and any(thread.lock_frame is not None for thread in process.threads):
        _guess_holders(capture, sources, process)


def _guess_holders(capture: Capture, sources: Sources, process: ProfiledProcess) -> None:
    """A plain lock has no owner. Its likely holder is the one thread in a `with` block of that name."""
    profile = capture.profile
    held_at = cache(sources.locks_held_at)
    held = {
        thread.thread_id: set().union(*map(held_at, since_fork(profile.frames_of(thread.dump.stack))))
        for thread in process.threads
        if thread.dump
    }
    for thread in process.threads:
        if thread.lock is None or thread.lock_frame is None:
            continue
        wanted = sources.locks_taken_at(profile.frames[thread.lock_frame])
        thread.lock.holds_another = any(map(_LOCK_NAME.search, held.get(thread.thread_id, ())))
        holders = [thread_id for thread_id, names in held.items() if names & wanted]
        if len(holders) == 1 and not thread.lock.owner_was_read:
            thread.lock.holder = holders[0]
