"""The samples of one capture, over all of its processes, in a bounded amount of memory."""

import heapq
import math
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import NamedTuple

from fleetprof.profile.samples import NO_FRAME, RARE_STACKS, SampleRun, StackFrame, StackLabels
from fleetprof_workers.probe.capture.folding import Stack, fold


class SampleLimits(NamedTuple):
    stacks: int = 30_000
    # In all stacks together.
    frames: int = 2_000_000
    runs: int = 200_000


_LIMITS = SampleLimits()
# At a limit, the store shrinks to this share of it, so that it doesn't reach the limit again at once.
_KEPT_SHARE = 0.6
# This share of the kept stacks is reserved for those that gained most weight lately, even if they are light.
_RISING_SHARE = 0.1
_MAX_SHARED_FRAMES = 100_000
# A thread's last runs stay in order, since they tell what it did as its process died.
_MAX_LAST_RUNS = 100


class Runs:
    """One thread's runs, in time order. Its stacks are indexes into the store's `stacks`."""

    def __init__(self) -> None:
        self.stacks, self.samples, self.weights, self.times = array("I"), array("Q"), array("d"), array("d")

    def __iter__(self) -> Iterator[SampleRun]:
        return map(SampleRun, self.stacks, self.samples, self.weights)

    def __len__(self) -> int:
        return len(self.stacks)

    def append(self, stack: int, samples: int, weight: float, at: float) -> bool:
        """Returns whether that made a new run."""
        if self.stacks and self.stacks[-1] == stack:
            self.samples[-1] += samples
            self.weights[-1] += weight
            return False
        self.stacks.append(stack)
        self.samples.append(samples)
        self.weights.append(weight)
        self.times.append(at)
        return True

    def add_up(self, block_seconds: float, last_runs: int) -> None:
        """Leaves one run for each stack in each block of time, except among the `last_runs`."""
        stacks, samples, weights, times = self.stacks, self.samples, self.weights, self.times
        positions: dict[int, int] = {}
        count, block_ends_at, last_from = 0, -math.inf, len(stacks) - last_runs
        for position, stack in enumerate(stacks):
            # A block's last run may go on for long after it, and so must stay last.
            if position >= last_from or times[min(position + 1, len(times) - 1)] >= block_ends_at:
                positions.clear()
                block_ends_at = times[position] + block_seconds - (times[position] - times[0]) % block_seconds
            if (first := positions.setdefault(stack, count)) < count:
                samples[first] += samples[position]
                weights[first] += weights[position]
                continue
            stacks[count], samples[count] = stack, samples[position]
            weights[count], times[count] = weights[position], times[position]
            count += 1
        for column in (stacks, samples, weights, times):
            del column[count:]


class SampleStore:
    """Past its limits it gives up detail, but every thread keeps its count of samples and their weight.

    Too many stacks are folded. Too many runs first lose their order within blocks of time, and then their
    stacks are folded further.
    """

    def __init__(self, limits: SampleLimits = _LIMITS) -> None:
        self._limits = limits
        self._kept_stacks = int(_KEPT_SHARE * limits.stacks)
        # The runs are in order only from one block of this length to the next. 0 while they all are.
        self.block_seconds = 0.0
        self.stacks: list[Stack] = []
        # By index into `stacks`, for those that have any.
        self.labels: dict[int, StackLabels] = {}
        self._indexes: dict[tuple[Stack, StackLabels | None], int] = {}
        self._frames: dict[StackFrame, StackFrame] = {}
        # By stack: its weight, and the part of that since the last fold.
        self._weights, self._gains = array("d"), array("d")
        self._threads: list[Runs] = []
        self._frame_count = self._run_count = 0

    @property
    def folded_share(self) -> float:
        """The share of the weight that is in folded stacks."""
        pairs = zip(self.stacks, self._weights, strict=True)
        return sum(weight for stack, weight in pairs if stack[-1] is RARE_STACKS) / (sum(self._weights) or 1)

    def shared(self, frame: StackFrame) -> StackFrame:
        """One object for all equal frames, which saves memory and makes stacks quick to compare."""
        if len(self._frames) >= _MAX_SHARED_FRAMES:
            self._frames.clear()
        return self._frames.setdefault(frame, frame)

    def new_runs(self) -> Runs:
        self._threads.append(Runs())
        return self._threads[-1]

    def add(
        self,
        runs: Runs,
        new: Iterable[tuple[Stack, int, float]],
        at: float,
        labels: Iterable[StackLabels | None] = (),
    ) -> None:
        """`new` has stacks with their samples and weights. It can change the indexes of all stacks."""
        limits = self._limits
        for (stack, samples, weight), own_labels in zip(new, chain(labels, repeat(None)), strict=False):
            index = self._index_of(stack or (NO_FRAME,), own_labels)
            self._weights[index] += weight
            self._gains[index] += weight
            self._run_count += runs.append(index, samples, weight, at)
            if len(self.stacks) > limits.stacks or self._frame_count > limits.frames:
                self._fold()
            # Each thread needs one run.
            if self._run_count > max(limits.runs, 2 * len(self._threads)):
                self._reduce_runs()

    def _index_of(self, stack: Stack, labels: StackLabels | None) -> int:
        index = self._indexes.setdefault((stack, labels), len(self.stacks))
        if index == len(self.stacks):
            if labels:
                self.labels[index] = labels
            self.stacks.append(stack)
            self._weights.append(0.0)
            self._gains.append(0.0)
            self._frame_count += len(stack)
        return index

    def _fold(self) -> None:
        max_frames = int(_KEPT_SHARE * self._limits.frames)
        weights, gains = self._weights, self._gains
        rising = self._rising(int(_RISING_SHARE * self._kept_stacks), _RISING_SHARE * max_frames)
        folded = fold(self.stacks, weights, rising, max_stacks=self._kept_stacks, max_frames=max_frames)
        labels = [
            None if stack[-1] is RARE_STACKS else self.labels.get(old) for old, stack in enumerate(folded)
        ]
        self.stacks, self.labels, self._indexes, self._frame_count = [], {}, {}, 0
        self._weights, self._gains = array("d"), array("d")
        indexes = list(map(self._index_of, folded, labels))
        for old, index in enumerate(indexes):
            self._weights[index] += weights[old]
            # Half is kept, so that a fold that soon follows this one still knows what is rising.
            self._gains[index] += gains[old] / 2
        for runs in self._threads:
            runs.stacks = array("I", map(indexes.__getitem__, runs.stacks))

    def _rising(self, max_stacks: int, max_frames: float) -> set[int]:
        """A stack that first appears late would otherwise be folded each time before it could catch up."""
        whole = (index for index, stack in enumerate(self.stacks) if stack[-1] is not RARE_STACKS)
        rising = set()
        for index in heapq.nlargest(max_stacks, whole, key=self._gains.__getitem__):
            max_frames -= len(self.stacks[index])
            if max_frames < 0:
                break
            rising.add(index)
        return rising

    def _reduce_runs(self) -> None:
        threads = [runs for runs in self._threads if runs]
        wanted = max(int(_KEPT_SHARE * self._limits.runs), 3 * len(threads) // 2)
        last_runs = min(wanted // (4 * len(threads)), _MAX_LAST_RUNS)
        longest = max(runs.times[-1] - runs.times[0] for runs in threads)
        self.block_seconds = self.block_seconds or 1.0
        while True:
            for runs in threads:
                runs.add_up(self.block_seconds, last_runs)
            self._run_count = sum(map(len, threads))
            if self._run_count <= wanted:
                return
            if self.block_seconds <= longest:
                self.block_seconds *= 2
            elif self._kept_stacks > 1:
                self._kept_stacks = max(min(self._kept_stacks, len(self.stacks)) // 2, 1)
                self._fold()
            else:
                return
