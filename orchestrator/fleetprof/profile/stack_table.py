"""Builds the lists of frames and stacks of a profile."""

from collections.abc import Callable, Iterable

from fleetprof.profile.model import NO_FRAME, Profile, ProfiledProcess, SampleRun, StackFrame, add_up


class StackTable:
    """Gives each distinct frame and stack one index in a profile that is being built."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._frames = {frame: index for index, frame in enumerate(profile.frames)}
        self._stacks = {stack: index for index, stack in enumerate(profile.stacks)}

    def frame(self, frame: StackFrame) -> int:
        index = self._frames.setdefault(frame, len(self._frames))
        if index == len(self._profile.frames):
            self._profile.frames.append(frame)
        return index

    def stack(self, frames: Iterable[StackFrame]) -> int:
        """`frames` are outermost first."""
        return self.stack_of_indexes(tuple(map(self.frame, frames)))

    def has(self, indexes: tuple[int, ...]) -> bool:
        return indexes in self._stacks

    def stack_of_indexes(self, indexes: tuple[int, ...]) -> int:
        indexes = indexes or (self.frame(NO_FRAME),)
        index = self._stacks.setdefault(indexes, len(self._stacks))
        if index == len(self._profile.stacks):
            self._profile.stacks.append(indexes)
        return index


def renumbered(
    process: ProfiledProcess, sampled: Callable[[int], int], dumped: Callable[[int], int]
) -> ProfiledProcess:
    """A copy with new indexes for the stacks of its samples and dumps. The order of its samples is lost."""
    kept = process.model_copy(update={"threads": [thread.model_copy() for thread in process.threads]})
    for thread in kept.threads:
        runs = [SampleRun(sampled(stack), samples, weight) for stack, samples, weight in add_up(thread.runs)]
        collided = len({run.stack for run in runs}) < len(runs)
        thread.runs = add_up(runs) if collided else runs
        if thread.dump:
            thread.dump = thread.dump.model_copy(update={"stack": dumped(thread.dump.stack)})
        if thread.progress and thread.progress.earlier_stacks:
            earlier = list(map(dumped, thread.progress.earlier_stacks))
            thread.progress = thread.progress.model_copy(update={"earlier_stacks": earlier})
    kept.children = [
        child if child.stack is None else child.model_copy(update={"stack": dumped(child.stack)})
        for child in process.children
    ]
    return kept
