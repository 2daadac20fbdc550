"""Builds the lists of frames and stacks of a profile."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from typing import Any

from fleetprof.profile.model import Profile, ProfiledProcess
from fleetprof.profile.samples import NO_FRAME, NO_LABELS, SampleRun, StackFrame, StackLabels, add_up

# Past so many distinct values of one label, each new one is replaced.
MAX_LABEL_VALUES = 1000
OTHER_VALUES = "<other>"
_REPLACEMENTS = {"peer_pid": 0, "raised_at": None}


class StackTable:
    """Gives each distinct frame, and each stack with its labels, one index in a new profile."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._frames = {frame: index for index, frame in enumerate(profile.frames)}
        self._stacks = {
            (stack, profile.stack_labels.get(index)): index for index, stack in enumerate(profile.stacks)
        }
        self._values: dict[str, set[object]] = defaultdict(set)

    def frame(self, frame: StackFrame) -> int:
        index = self._frames.setdefault(frame, len(self._frames))
        if index == len(self._profile.frames):
            self._profile.frames.append(frame)
        return index

    def stack(self, frames: Iterable[StackFrame], labels: StackLabels = NO_LABELS) -> int:
        """`frames` are outermost first."""
        return self.stack_of_indexes(tuple(map(self.frame, frames)), labels)

    def has(self, indexes: tuple[int, ...], labels: StackLabels = NO_LABELS) -> bool:
        return (indexes, _key(labels)) in self._stacks

    def stack_of_indexes(self, indexes: tuple[int, ...], labels: StackLabels = NO_LABELS) -> int:
        indexes, profile = indexes or (self.frame(NO_FRAME),), self._profile
        key = _key(labels) and self._capped(labels)
        index = self._stacks.setdefault((indexes, key), len(profile.stacks))
        if index == len(profile.stacks):
            profile.stacks.append(indexes)
            if key:
                profile.stack_labels[index] = key
        return index

    def _capped(self, labels: StackLabels) -> StackLabels:
        replaced: dict[str, Any] = {}
        for name, value in vars(labels).items():
            if len(known := self._values[name]) < MAX_LABEL_VALUES:
                known.add(value)
            elif value and value not in known:
                replaced[name] = _REPLACEMENTS.get(name, OTHER_VALUES)
        return replace(labels, **replaced) if replaced else labels


def _key(labels: StackLabels) -> StackLabels | None:
    """Most stacks have no labels, and hashing them is slow."""
    return None if labels is NO_LABELS or labels == NO_LABELS else labels


def renumbered(
    process: ProfiledProcess, sampled: Callable[[int], int], dumped: Callable[[int], int]
) -> ProfiledProcess:
    """A copy with new indexes for the stacks of its samples and dumps. The order of its samples is lost."""
    kept = replace(process, threads=[replace(thread) for thread in process.threads])
    for thread in kept.threads:
        runs = [SampleRun(sampled(stack), samples, weight) for stack, samples, weight in add_up(thread.runs)]
        collided = len({run.stack for run in runs}) < len(runs)
        thread.runs = add_up(runs) if collided else runs
        if thread.dump:
            thread.dump = replace(thread.dump, stack=dumped(thread.dump.stack))
        if thread.progress and thread.progress.earlier_stacks:
            earlier = list(map(dumped, thread.progress.earlier_stacks))
            thread.progress = replace(thread.progress, earlier_stacks=earlier)
    kept.children = [
        child if child.stack is None else replace(child, stack=dumped(child.stack))
        for child in process.children
    ]
    kept.request_times = deepcopy(process.request_times)
    for request in (request for each in kept.request_times for request in each.longest):
        request.stacks = [(dumped(stack), seconds) for stack, seconds in request.stacks]
    return kept
