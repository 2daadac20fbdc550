"""Finds the steps of a training loop, and their phases, in a thread's samples."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import groupby, pairwise
from statistics import fmean, median_low

from fleetprof.model.steps import Phase, Steps
from fleetprof.profile.frames.native import python_frames
from fleetprof.profile.meaning.known_frames import roles
from fleetprof.profile.model import Profile, ProfiledProcess
from fleetprof.profile.samples import GARBAGE_COLLECTION, SampleRun

# A stack has the first of these that any of its frames has. A backward pass may run modules again, a loader
# may run them as transforms, and Lightning runs both passes inside its optimizer.
_BY_PRECEDENCE: tuple[Phase, ...] = ("checkpoint", "data", "backward", "forward", "optimizer")
_PASSES: tuple[Phase, ...] = ("backward", "forward", "data", "optimizer")
# A stretch that gets so many samples on average is hardly ever missed.
_SURELY_SEEN_SAMPLES = 1.5
# The chances that a sample ends either kind of stretch. They add up to 1 where rounds are shorter than ticks.
_MOST_CHANGES = 0.85
# The gaps between sights of a short optimizer step can have a common divisor by chance.
_LEAST_ODDS, _LONG_OPTIMIZER_SAMPLES = 256, 3


def phase_of(profile: Profile, stack: int) -> Phase:
    frames = python_frames(profile.frames_of(stack))
    found = frozenset[str]().union(*map(roles, frames))
    if frames[-1] == GARBAGE_COLLECTION:
        return "gc"
    if "collective" in found or profile.labels_of(stack).awaits_ranks:
        return "waiting"
    return next((phase for phase in _BY_PRECEDENCE if phase in found), "other")


def steps_of(profile: Profile, process: ProfiledProcess) -> Steps | None:
    """Of the first thread that is seen to make a whole step. Its runs must be in the order of time."""
    if not any("backward" in roles(frame) for frame in profile.frames):
        return None
    phase = cache(lambda stack: phase_of(profile, stack))
    found = (_steps(thread.runs, [phase(run.stack) for run in thread.runs]) for thread in process.threads)
    return next(filter(None, found), None)


def _starts(runs: Sequence[SampleRun], phases: list[Phase], marker: Phase) -> list[int]:
    """Where that phase begins, if it and what lies between are long enough for no round to be missed."""
    passes = (at for at, phase in enumerate(phases) if phase in _PASSES)
    stretches = [
        (is_marker, list(each)) for is_marker, each in groupby(passes, lambda at: phases[at] == marker)
    ]
    starts = [each[0] for is_marker, each in stretches[1:] if is_marker]
    if len(starts) < 2:
        return []
    means = [
        fmean(sum(runs[at].samples for at in each) for is_marker, each in stretches if is_marker == side)
        for side in (True, False)
    ]
    is_resolved = min(means) >= _SURELY_SEEN_SAMPLES and sum(1 / each for each in means) < _MOST_CHANGES
    return starts if is_resolved else []


def _step_bounds(runs: Sequence[SampleRun], phases: list[Phase], starts: list[int]) -> list[int]:
    """Those `starts` of rounds that also start a step."""
    optimizing = [
        sum(runs[at].samples for at in range(*each) if phases[at] == "optimizer") for each in pairwise(starts)
    ]
    seen = [number for number, samples in enumerate(optimizing) if samples]
    if not (gaps := [later - earlier for earlier, later in pairwise(seen)]):
        return starts
    # A late sample can hide a pass, so rounds are counted only where the optimizer can be missed.
    if median_low(gaps) > 1 and median_low(filter(None, optimizing)) >= _LONG_OPTIMIZER_SAMPLES:
        return [starts[number + 1] for number in seen]
    per_step = math.gcd(*gaps)
    return starts[::per_step] if per_step ** len(gaps) >= _LEAST_ODDS else starts


def _steps(runs: Sequence[SampleRun], phases: list[Phase]) -> Steps | None:
    """A round is one forward and one backward pass. A step may have several."""
    is_training = not {"backward", "optimizer", "waiting"}.isdisjoint(phases)
    if not (
        is_training and (starts := next(filter(None, (_starts(runs, phases, p) for p in _PASSES)), None))
    ):
        return None
    bounds = _step_bounds(runs, phases, starts)
    count, seconds = len(bounds) - 1, defaultdict[Phase, float](float)
    for at in range(bounds[0], bounds[-1]):
        seconds[phases[at]] += runs[at].weight / count
    by_length = sorted(seconds.items(), key=lambda item: -item[1])
    return Steps(
        count=count, seconds=round(sum(seconds.values()), 4), phases={p: round(s, 4) for p, s in by_length}
    )
