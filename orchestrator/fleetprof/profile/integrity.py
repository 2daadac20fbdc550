"""Checks what the profile model's types can't: that each index has its entry, and that weights are sound."""

import math
from collections.abc import Iterable, Iterator

from fleetprof.model.kinds import KINDS
from fleetprof.profile.model import Profile, ProfiledProcess


def check_integrity(profile: Profile) -> None:
    """For the profile of one capture. Raises ValueError."""
    if not profile.processes or profile.pool or profile.unit != KINDS[profile.kind].unit:
        raise ValueError("it is not the profile of a capture")
    if not all(profile.stacks):
        raise ValueError("a stack is empty")
    _check_indexes("frame", (index for stack in profile.stacks for index in stack), len(profile.frames))
    _check_indexes("frame", profile.source_lines, len(profile.frames))
    _check_indexes("stack", profile.stack_labels, len(profile.stacks))
    for process in profile.processes:
        locks = (thread.lock_frame for thread in process.threads if thread.lock_frame is not None)
        _check_indexes("frame", locks, len(profile.frames))
        _check_indexes("stack", _stacks_of(process), len(profile.stacks))
        _check_indexes("task", _tasks_of(process), len(process.tasks or ()))
        amounts = [profile.elapsed, *(segment.elapsed for segment in process.segments)]
        amounts += (each for thread in process.threads for run in thread.runs for each in run[1:])
        if not all(0 <= amount < math.inf for amount in amounts):
            raise ValueError("a time or a weight is negative or not a number")


def _check_indexes(noun: str, indexes: Iterable[int], count: int) -> None:
    if not all(0 <= index < count for index in indexes):
        raise ValueError(f"it refers to a {noun} that it lacks")


def _stacks_of(process: ProfiledProcess) -> Iterator[int]:
    for thread in process.threads:
        yield from (run.stack for run in thread.runs + (thread.ordered_runs or []))
        if thread.dump:
            yield thread.dump.stack
        if thread.progress:
            yield from thread.progress.earlier_stacks
        if thread.loop:
            yield from (stack for stack, _ in thread.loop.blocked + thread.loop.slow)
    yield from (tasks.stack for tasks in process.tasks or ())
    yield from (child.stack for child in process.children if child.stack is not None)
    yield from (stack for times in process.request_times for one in times.longest for stack, _ in one.stacks)
    yield from process.sketch.stacks if process.sketch else ()


def _tasks_of(process: ProfiledProcess) -> Iterator[int]:
    for tasks in process.tasks or ():
        yield from (index for index, _ in tasks.awaits + tasks.holders)
    for resource in process.resources:
        yield from (index for index, _ in resource.waiting_tasks + resource.holding_tasks)
