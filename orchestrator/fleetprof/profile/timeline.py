"""The arithmetic of timelines. Within a slice, a thread's samples are taken to be spread evenly."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, chain, islice, pairwise, repeat

from fleetprof.common.compat import Self
from fleetprof.profile.model import Profile, Thread, Timeline
from fleetprof.profile.samples import SampleRun

MAX_SLICES = 300


def spread(start: float, end: float, count: int) -> list[tuple[int, float]]:
    """The slices that a stretch touches, each with its share of the stretch. Times are in slices."""
    start, end = (min(max(each, 0), count) for each in (start, end))
    first = min(int(start), count - 1)
    if end <= first + 1:
        return [(first, 1.0)]
    touched = (index for index in range(first, min(int(end) + 1, count)) if index < end)
    return [(index, (min(end, index + 1) - max(start, index)) / (end - start)) for index in touched]


def whole_counts(counts: Iterable[float]) -> list[int]:
    """Rounds them so that their sum is kept."""
    return [later - earlier for earlier, later in pairwise(map(round, accumulate(counts, initial=0.0)))]


def runs_between(runs: Iterable[Sequence[float]], first: int, last: int) -> list[SampleRun]:
    """The part of consecutive runs that holds the samples from number `first` to just before `last`."""
    kept, position = [], 0
    for stack, samples, weight in runs:
        if (inside := min(last, position + int(samples)) - max(first, position)) > 0:
            kept.append(SampleRun(int(stack), inside, weight * inside / samples))
        position += int(samples)
    return kept


def timed_runs(thread: Thread) -> list[SampleRun] | None:
    """The runs that `samples_by_slice` counts. None if their order or some of them have been dropped."""
    runs = thread.runs if thread.ordered_runs is None else thread.ordered_runs
    counts = {sum(run.samples for run in each) for each in (runs, thread.runs)}
    return runs if counts == {sum(thread.samples_by_slice)} else None


def with_stacks(thread: Thread, stacks: Container[int]) -> Thread:
    """The thread with only the samples of those stacks. They keep their times."""
    kept = replace(thread, runs=[run for run in thread.runs if run.stack in stacks])
    if timed := timed_runs(thread):
        stays = chain.from_iterable(repeat(run.stack in stacks, run.samples) for run in timed)
        kept.samples_by_slice = [sum(islice(stays, count)) for count in thread.samples_by_slice]
        kept.ordered_runs = thread.ordered_runs and [run for run in timed if run.stack in stacks]
    return kept


class SharedTimeline:
    """The timelines of a profile's processes on one grid."""

    def __init__(self, timelines: Sequence[Timeline]) -> None:
        self.started_at = min(each.started_at for each in timelines)
        span = max(self._offset(each) + each.slice_seconds * len(each.cores) for each in timelines)
        self.count = min(max(round(span / max(each.slice_seconds for each in timelines)), 1), MAX_SLICES)
        self.slice_seconds = span / self.count

    @classmethod
    def of(cls, profile: Profile) -> Self | None:
        """None unless every sample has its time, and there are several slices to choose from."""
        timelines = [process.timeline for process in profile.processes if process.timeline]
        is_timed = all(timed_runs(thread) is not None for _, thread in profile.threads())
        if not (is_timed and 0 < len(timelines) == len(profile.processes)) or profile.pool:
            return None
        shared = cls(timelines)
        return shared if shared.count > 1 else None

    def _offset(self, timeline: Timeline) -> float:
        return (timeline.started_at - self.started_at).total_seconds()

    def _shares(self, timeline: Timeline, index: int) -> list[tuple[int, float]]:
        start = self._offset(timeline) + index * timeline.slice_seconds
        end = start + timeline.slice_seconds
        return spread(start / self.slice_seconds, end / self.slice_seconds, self.count)

    def counts(self, timeline: Timeline, counts: Sequence[int]) -> list[int]:
        """A thread's `samples_by_slice` on this grid."""
        moved = [0.0] * self.count
        for index, count in enumerate(counts):
            for target, share in self._shares(timeline, index):
                moved[target] += share * count
        return whole_counts(moved)

    def readings(self, timeline: Timeline, readings: Sequence[float | None]) -> list[float | None]:
        """For each slice of this grid, the reading at its middle."""
        middles = ((index + 0.5) * self.slice_seconds - self._offset(timeline) for index in range(self.count))
        positions = (int(middle // timeline.slice_seconds) for middle in middles)
        return [readings[position] if 0 <= position < len(readings) else None for position in positions]
