"""Finding the threads that wait for a lock, as opposed to a queue or an event."""

from fleetprof.profile.frames.idle import past_lock_wrappers
from fleetprof.profile.model import Thread
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.process.sources import takes_a_lock
from fleetprof_workers.agent.process.target import Target


def mark_lock_waits(capture: Capture, target: Target, waits: list[tuple[Thread, int]]) -> None:
    """Sets `lock_frame` where the source line takes a lock. `waits` has each waiting thread's stack."""
    profile = capture.profile
    verdicts: dict[int, bool] = {}
    for thread, stack in waits:
        in_python = [frame for frame in profile.frames_of(stack) if frame.file.endswith(".py")]
        if not in_python:
            continue
        innermost = capture.table.frame(past_lock_wrappers(in_python)[-1])
        if innermost not in verdicts:
            verdicts[innermost] = takes_a_lock(target, profile.frames[innermost])
        if verdicts[innermost]:
            thread.lock_frame = innermost
