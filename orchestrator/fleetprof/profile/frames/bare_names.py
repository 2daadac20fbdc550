"""Matches methods between profiles, some of which say `add` where others say `Cache.add`.

Python 3.10 and older give a method no class. A memory profile lacks it if an earlier release stored it, or if
the agent couldn't read the source.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from posixpath import basename

from fleetprof.common.source_paths import is_native
from fleetprof.profile.model import Profile
from fleetprof.profile.samples import StackFrame


def _bare(frame: StackFrame) -> StackFrame:
    name = frame.function if is_native(frame.file) else frame.function.rpartition(".")[2]
    return StackFrame(name, basename(frame.file), frame.line)


def with_classes(frames: Iterable[StackFrame], known: Iterable[StackFrame]) -> list[StackFrame]:
    """A bare name gets its class if `known` has only one name for that line."""
    names = defaultdict(set)
    for frame in known:
        names[_bare(frame)].add(frame.function)
    found = ((frame, names[frame._replace(file=basename(frame.file))]) for frame in frames)
    return [frame._replace(function=min(same)) if len(same) == 1 else frame for frame, same in found]


def with_same_names(base: Profile, new: Profile) -> list[Profile]:
    """If a bare name is left, as when lines have moved, both sides are compared by that name."""
    sides, left = [], set()
    for side, other in ((base, new), (new, base)):
        sides.append(with_classes(side.frames, other.frames))
        qualified = [frame for frame in side.frames if "." in frame.function]
        files = {frame.file for frame in qualified}
        bare = {
            _bare(frame)[:2] for frame in sides[-1] if "." not in frame.function and frame.file not in files
        }
        left |= bare - {_bare(frame)[:2] for frame in qualified}
    for frames in sides:
        frames[:] = [f._replace(function=_bare(f).function) if _bare(f)[:2] in left else f for f in frames]
    return [replace(side, frames=f) for side, f in zip((base, new), sides, strict=True)]
