"""Notices a statement that is run again and again, and the loop that it is under."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import islice

from fleetprof.common.sequences import common_length
from fleetprof.profile.meaning.known_frames import roles
from fleetprof_workers.probe.cpython.calls.statements import FrameState, RunningStatement
from fleetprof_workers.probe.cpython.code import Frame

_MAX_REMEMBERED = 4096


class RepeatedStatements:
    """It compares each sight of a statement with the last one under the same calls.

    A list's iterator that is elsewhere shows the loop, even across requests. Failing that, within one thread
    or task, the loop's frame is the outermost one whose variables have changed.
    """

    def __init__(self) -> None:
        # By statement, and by thread or task or None for any.
        self._last: dict[tuple[str, Hashable], tuple[Sequence[Frame], Sequence[FrameState]]] = {}
        self._counts: Counter[tuple[str, Frame]] = Counter()

    def add(self, runner: Hashable, statement: RunningStatement, frames: Sequence[Frame]) -> None:
        if len(statement.states) != len(frames):
            return
        if len(self._last) > _MAX_REMEMBERED:
            self._last.clear()
        # A server's own loop has a new request in each round.
        start = max((depth for depth, frame in enumerate(frames) if "request" in roles(frame)), default=0)
        text, frames, states = statement.text, frames[start:], statement.states[start:]
        earlier_frames, earlier = self._last.get((text, None), ((), ()))
        pairs = islice(zip(frames, earlier, states, strict=False), common_length(frames, earlier_frames))
        moved = [
            frame for frame, then, now in pairs if then.position and now.position not in (0, then.position)
        ]
        earlier_frames, earlier = self._last.get((text, runner), ((), ()))
        pairs = islice(zip(frames, earlier, states, strict=False), common_length(frames, earlier_frames))
        moved += [frame for frame, then, now in pairs if then.variables != now.variables]
        self._last[text, None] = self._last[text, runner] = frames, states
        if moved:
            self._counts[text, moved[0]] += 1

    def take(self) -> list[tuple[str, Frame, int]]:
        counts, self._counts = self._counts, Counter()
        return [(statement, frame, count) for (statement, frame), count in counts.items()]
