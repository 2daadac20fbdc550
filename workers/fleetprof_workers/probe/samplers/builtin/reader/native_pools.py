"""Puts the work of a library's own threads under the Python line that is in that library at the time."""

from collections.abc import Sequence
from typing import NamedTuple

from fleetprof.profile.frames.native import POOL_THREAD, SPINNING
from fleetprof.profile.meaning.native_code import is_runtime, is_spinning, pool_library
from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.samplers.builtin.reader.labels import LabelKey
from fleetprof_workers.probe.samplers.builtin.reader.tracks import Track


class _Caller(NamedTuple):
    frames: tuple[Frame, ...]
    labels: LabelKey


def _libraries_of(frames: Sequence[Frame]) -> set[str]:
    return {frame[1] for frame in frames if ".so" in frame[1] and not is_runtime(frame)}


class NativePools:
    """Tell it of each Python thread's stack, in the order of time."""

    def __init__(self) -> None:
        # Each Python thread that is in a call of a library, with the libraries in that call.
        self._callers: dict[Track, tuple[_Caller, set[str]]] = {}
        # A thread stays in its pool, also when a stack is too short to show that.
        self._pools: dict[Track, str] = {}

    def forget(self, track: Track) -> None:
        self._callers.pop(track, None)
        if track.has_exited:
            self._pools.pop(track, None)

    def note_caller(
        self, track: Track, python: Sequence[Frame], frames: Sequence[Frame], labels: LabelKey
    ) -> None:
        """`frames` has the native ones too."""
        end = len(frames) - frames[::-1].index(python[-1])
        if libraries := _libraries_of(frames[end:]):
            request = tuple(each for each in labels if each[0] in ("request", "view"))
            self._callers[track] = _Caller(tuple(frames[:end]), request), libraries

    def stack_of_worker(self, track: Track, frames: list[Frame]) -> tuple[list[Frame], LabelKey]:
        """For a running thread without Python code. If several lines could be its cause, it gets none."""
        if not (pool := self._pools.get(track) or pool_library(frames, track.name)):
            return frames, ()
        self._pools[track], libraries = pool, _libraries_of(frames) | {pool}
        callers = {caller for caller, used in self._callers.values() if not used.isdisjoint(libraries)}
        frames = [*frames, SPINNING] if is_spinning(frames) else frames
        if len({caller.frames for caller in callers}) != 1:
            return frames, ()
        caller, *others = callers
        return [*caller.frames, POOL_THREAD, *frames], () if others else caller.labels
