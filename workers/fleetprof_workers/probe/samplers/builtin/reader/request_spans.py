"""Times single requests, from the samples that show the same one."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from fleetprof.common.source_paths import COLLECTOR_FRAME, is_application
from fleetprof.profile.meaning.known_frames import roles
from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.samplers.builtin.reader.labels import LabelKey

# A request may go on in another thread or task, so it counts as ended only after this long.
_GAP_SECONDS = 0.5
# Where a request with fewer samples spent its time is not kept.
_LONG_SAMPLES = 5
_MAX_STACKS, _KEPT_STACKS, _MAX_OPEN = 64, 4, 4096
LabelledStack = tuple[tuple[Frame, ...], LabelKey]


@dataclass(eq=False)
class RequestSpan:
    name: str
    first_tick: int
    since: float
    last_tick: int
    until: float
    nanoseconds: Counter[LabelledStack] = field(default_factory=Counter)

    @property
    def samples(self) -> int:
        return self.last_tick - self.first_tick

    @property
    def main_stacks(self) -> list[tuple[LabelledStack, float]]:
        stacks = self.nanoseconds.most_common(_KEPT_STACKS) if self.samples >= _LONG_SAMPLES else []
        return [(stack, nanoseconds / 1e9) for stack, nanoseconds in stacks]


class RequestSpans:
    """A runner is a thread or a task. It stays in a request until it is seen elsewhere."""

    def __init__(self) -> None:
        self._open: dict[Hashable, RequestSpan] = {}
        # By runner: its request, its stack, and since when it has been there.
        self._stays: dict[Hashable, tuple[RequestSpan, LabelledStack, float]] = {}

    @property
    def runners(self) -> set[Hashable]:
        return set(self._stays)

    def leave(self, runner: Hashable, tick: int, at: float) -> None:
        if stay := self._stays.pop(runner, None):
            span, stack, since = stay
            span.last_tick, span.until = max(span.last_tick, tick), max(span.until, at)
            if stack in span.nanoseconds or len(span.nanoseconds) < _MAX_STACKS:
                span.nanoseconds[stack] += round(1e9 * max(at - since, 0.0))

    def enter(
        self, runner: Hashable, serial: Hashable, name: str, stack: LabelledStack, tick: int, at: float
    ) -> None:
        """Call `leave` first."""
        if serial in self._open or len(self._open) < _MAX_OPEN:
            span = self._open.setdefault(serial, RequestSpan(name, tick, at, tick, at))
            # Its first samples may be from before its route was found.
            span.name = name if "{id}" in span.name else span.name
            self._stays[runner] = span, (_up_to_application(stack[0]), stack[1]), at

    def take_ended(self, tick: int, now: float, *, is_last: bool) -> list[RequestSpan]:
        for runner in list(self._stays) if is_last else ():
            self.leave(runner, tick, now)
        held = {span for span, _, _ in self._stays.values()}
        ended = {
            serial: span
            for serial, span in self._open.items()
            if span not in held and (is_last or now - span.until > _GAP_SECONDS)
        }
        self._open = {serial: span for serial, span in self._open.items() if serial not in ended}
        return [span for span in ended.values() if span.samples]


def _up_to_application(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """With the call that it makes, so that a library's many stacks add up."""
    own = [depth for depth, (_, file, _) in enumerate(frames) if is_application(file)]
    # The application may only have started the server.
    is_whole = (
        not own or frames[-1] == COLLECTOR_FRAME or any("request" in roles(f) for f in frames[own[-1] :])
    )
    return tuple(frames if is_whole else frames[: own[-1] + 2])
