"""Adds up the lengths of single requests, in a bounded amount of memory."""

import heapq
from collections import Counter, defaultdict
from typing import NamedTuple

from fleetprof.profile.model import LongRequest, RequestTimes
from fleetprof.profile.samples import NO_LABELS, StackLabels
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.capture.folding import Stack

_MAX_NAMES, _MAX_LONGEST = 200, 20


class _Long(NamedTuple):
    seconds: float
    samples: int
    stacks: list[tuple[Stack, StackLabels | None, float]]


class RequestTally:
    def __init__(self) -> None:
        self._counts: dict[str, Counter[int]] = defaultdict(Counter)
        self._longest: dict[str, list[_Long]] = defaultdict(list)

    def add(
        self, name: str, seconds: float, samples: int, stacks: list[tuple[Stack, StackLabels | None, float]]
    ) -> None:
        if name in self._counts or len(self._counts) < _MAX_NAMES:
            self._counts[name][round(float(f"{1000 * seconds:.2g}"))] += 1
            if stacks:
                self._keep(name, [_Long(seconds, samples, stacks)])

    def update(self, other: "RequestTally") -> None:
        for name, counts in other._counts.items():
            self._counts[name] += counts
            self._keep(name, other._longest[name])

    def _keep(self, name: str, new: list[_Long]) -> None:
        self._longest[name] = heapq.nlargest(
            _MAX_LONGEST, self._longest[name] + new, key=lambda each: each.seconds
        )

    def times(self, capture: Capture) -> list[RequestTimes]:
        def stored(request: _Long) -> LongRequest:
            stacks = [
                (capture.table.stack(frames, capture.allowed_labels(labels or NO_LABELS)), seconds)
                for frames, labels, seconds in request.stacks
            ]
            return LongRequest(seconds=request.seconds, samples=request.samples, stacks=stacks)

        return [
            RequestTimes(name=name, counts=counts, longest=list(map(stored, self._longest[name])))
            for name, counts in self._counts.items()
        ]
