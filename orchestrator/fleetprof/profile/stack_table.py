"""Builds the lists of frames and stacks of a profile."""

from collections.abc import Iterable

from fleetprof.profile.model import NO_FRAME, Profile, StackFrame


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
