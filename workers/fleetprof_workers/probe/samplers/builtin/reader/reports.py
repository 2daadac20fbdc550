"""Builds the `SampleReport` messages of one process. Each says what has happened since the last."""

import time
from collections.abc import Sequence
from typing import cast

from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.samplers.builtin.reader.labels import LabelKey, labels_in
from fleetprof_workers.probe.samplers.builtin.reader.messages import (
    Counts,
    End,
    LabelFields,
    SampleReport,
    Span,
    ThreadSamples,
)
from fleetprof_workers.probe.samplers.builtin.reader.repeated_statements import RepeatedStatements
from fleetprof_workers.probe.samplers.builtin.reader.request_spans import RequestSpans

# How much one numbering may add to the stacks that it took over. The agent keeps a copy of it.
_MAX_NEW_STACKS = 2_000
_MAX_NEW_FRAMES = 100_000


class StackNumbers:
    """Numbers each distinct frame and stack, so that each is sent once."""

    def __init__(self) -> None:
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[tuple[tuple[Frame, ...], LabelKey], int] = {}
        self._new_frames: list[Frame] = []
        self._new_stacks: list[list[int]] = []
        self._new_labels: list[tuple[int, LabelFields]] = []
        # In all stacks together.
        self._frame_count = 0
        # The counts of stacks and frames in the first message, which has those of all parked threads.
        self._first_counts: tuple[int, int] | None = None

    @property
    def is_new(self) -> bool:
        """Nothing of this numbering has been taken yet."""
        return self._first_counts is None

    @property
    def is_full(self) -> bool:
        stacks, frames = self._first_counts or (len(self._stacks), self._frame_count)
        return len(self._stacks) - stacks > _MAX_NEW_STACKS or self._frame_count - frames > _MAX_NEW_FRAMES

    def number(self, frames: Sequence[Frame], labels: LabelKey = ()) -> int:
        stack = tuple(frames), labels
        number = self._stacks.get(stack)
        if number is None:
            number = self._stacks[stack] = len(self._stacks)
            self._frame_count += len(frames)
            for frame in frames:
                if frame not in self._frames:
                    self._frames[frame] = len(self._frames)
                    self._new_frames.append(frame)
            if labels:
                self._new_labels.append((len(self._new_stacks), labels_in(labels)))
            self._new_stacks.append([self._frames[frame] for frame in frames])
        return number

    def take_new(self) -> tuple[list[Frame], list[list[int]], list[tuple[int, LabelFields]]]:
        new = self._new_frames, self._new_stacks, self._new_labels
        self._new_frames, self._new_stacks, self._new_labels = [], [], []
        self._first_counts = self._first_counts or (len(self._stacks), self._frame_count)
        return new

    def restart(self) -> list[tuple[tuple[Frame, ...], LabelKey]]:
        """Call it just after `take_new`. Returns the stacks by their old numbers."""
        stacks, self._frames, self._stacks = list(self._stacks), {}, {}
        self._frame_count, self._first_counts = 0, None
        return stacks


def no_counts() -> Counts:
    return cast(Counts, dict.fromkeys(Counts.__annotations__, 0))


class Reports:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.numbers, self.counts, self.repeats = StackNumbers(), no_counts(), RepeatedStatements()
        self.spans, self._ended = RequestSpans(), list[Span]()
        self.since = time.monotonic()
        self._cpu_seconds = procfs.cpu_seconds(pid) or 0.0

    def end_requests(self, tick: int, now: float, *, is_last: bool) -> None:
        """Call it before `take`."""
        for span in self.spans.take_ended(tick, now, is_last=is_last):
            stacks = [(self.numbers.number(*stack), round(seconds, 4)) for stack, seconds in span.main_stacks]
            self._ended.append((span.name, round(span.until - span.since, 4), span.samples, stacks))

    def take(self, until: float, threads: list[ThreadSamples], end: End | None) -> SampleReport:
        cpu_seconds = max(procfs.cpu_seconds(self._pid) or 0.0, self._cpu_seconds)
        restarts = self.numbers.is_new
        frames, stacks, labels = self.numbers.take_new()
        message = SampleReport(
            since=self.since,
            until=max(until, self.since),
            frames=frames,
            stacks=stacks,
            threads=threads,
            counts=self.counts,
            cpu_seconds=cpu_seconds - self._cpu_seconds,
            rss_bytes=procfs.rss_bytes(self._pid),
            end=end,
            restarts=restarts,
        )
        if labels:
            message["labels"] = labels
        if self._ended:
            message["spans"], self._ended = self._ended, []
        if repeats := self.repeats.take():
            message["repeats"] = repeats
        self.since, self.counts, self._cpu_seconds = message["until"], no_counts(), cpu_seconds
        return message
