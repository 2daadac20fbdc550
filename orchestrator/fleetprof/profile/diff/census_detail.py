"""Brings two censuses to the same level of detail."""

from collections import defaultdict
from dataclasses import replace

from fleetprof.profile.model import Profile, ProfiledProcess
from fleetprof.profile.stack_table import StackTable, renumbered

# A census counts a path in its parent if it has less than this share of the heap.
_MIN_PATH_SHARE = 1e-4


def with_same_detail(base: Profile, new: Profile) -> tuple[Profile, Profile]:
    """A larger heap has more paths folded into their parents, which would look like growth of the parents."""
    largest = max((process.total for side in (base, new) for process in side.processes), default=0.0)
    return _folded(base, _MIN_PATH_SHARE * largest), _folded(new, _MIN_PATH_SHARE * largest)


def _folded(profile: Profile, least_bytes: float) -> Profile:
    sizes: dict[tuple[int, ...], float] = defaultdict(float)
    for run in profile.totals():
        path = profile.stacks[run.stack]
        for length in range(1, len(path) + 1):
            sizes[path[:length]] += run.weight / len(profile.processes)
    folded = replace(profile, stacks=[])
    table = StackTable(folded)

    def shortened(stack: int) -> int:
        path = profile.stacks[stack]
        while path[1:] and sizes[path] < least_bytes:
            path = path[:-1]
        return table.stack_of_indexes(path)

    def with_short_paths(process: ProfiledProcess) -> ProfiledProcess:
        kept = renumbered(process, shortened, shortened)
        kept.sketch = process.sketch and replace(process.sketch, stacks=[])
        return kept

    folded.processes = list(map(with_short_paths, profile.processes))
    folded.pool = profile.pool and with_short_paths(profile.pool)
    return folded
