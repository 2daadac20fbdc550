"""Sampling noise: how much a profile's samples are worth, and whether two counts differ by more."""

from collections import defaultdict
from math import erfc, log, sqrt

from fleetprof.profile.model import Process, Profile, Thread

_BLOCKS = 12
_MIN_BLOCK_SAMPLES = 5
# Rarer functions are tested together, since the statistic needs a few expected in every block.
_MIN_EXPECTED = 1.0
# About how long a thread waits for a core each time, on a node with a few busy threads to each.
_WAIT_SECONDS = 0.01


def clumping(profile: Profile, process: Process) -> float:
    """How many of a process's samples are worth one independent sample: 1 or more.

    A thread that waits for a core, or works in long phases, shows one stack many times running. Its
    functions' shares then vary between stretches of the capture by more than chance, and this is the ratio.
    """
    if process.clumping is not None:
        return process.clumping
    if profile.unit != "seconds":
        return 1.0
    measured = [_variation(profile, thread) for thread in process.threads]
    statistic, freedom = sum(pair[0] for pair in measured), sum(pair[1] for pair in measured)
    # Independent samples give a statistic near `freedom`, give or take the root of twice that.
    if not freedom or statistic <= freedom + sqrt(2 * freedom):
        return _from_starvation(process)
    # The ratio is itself a rough estimate, and one that is too low raises false alarms.
    return max(_from_starvation(process), statistic / freedom * (1 + sqrt(0.5 / freedom)))


def _from_starvation(process: Process) -> float:
    """The least that waiting for a core explains, which a short capture's own variation can miss."""
    waited, ran = process.run_queue_seconds or 0.0, process.cpu_seconds or 0.0
    if not waited or not process.elapsed:
        return 1.0
    rate = sum(segment.ticks for segment in process.segments) / process.elapsed
    return 1 + 2 * waited / (waited + ran) * rate * _WAIT_SECONDS


def _variation(profile: Profile, thread: Thread) -> tuple[float, int]:
    """Pearson's statistic for innermost function against stretch of time, and its degrees of freedom."""
    samples = sum(run.samples for run in thread.runs)
    count = min(_BLOCKS, samples // _MIN_BLOCK_SAMPLES)
    # Runs that never return to a stack may have been added up, and then their order says nothing.
    if count < 2 or len({run.stack for run in thread.runs}) == len(thread.runs):
        return 0.0, 0
    size = samples // count
    counts: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0] * count)
    position = 0
    for stack, left, _ in thread.runs:
        row = counts[profile.frames[profile.stacks[stack][-1]][:2]]
        while left and position < size * count:
            taken = min(left, size - position % size)
            row[position // size] += taken
            position, left = position + taken, left - taken
    rows = [row for row in counts.values() if sum(row) >= _MIN_EXPECTED * count]
    rest = [size - sum(row[block] for row in rows) for block in range(count)]
    if sum(rest) >= _MIN_EXPECTED * count:
        rows.append(rest)
    statistic = sum((seen - sum(row) / count) ** 2 / (sum(row) / count) for row in rows for seen in row)
    return (statistic, (len(rows) - 1) * (count - 1)) if len(rows) > 1 else (0.0, 0)


def chance(hits: float, trials: float, other_hits: float, other_trials: float) -> float:
    """The two-sided p-value that both come from one proportion: a G-test with Yates's correction."""
    if trials <= 0 or other_trials <= 0:
        return 1.0
    hits, other_hits = min(hits, trials), min(other_hits, other_trials)
    share = (hits + other_hits) / (trials + other_trials)
    excess = hits - share * trials
    if abs(excess) <= 0.5:
        return 1.0
    excess -= 0.5 if excess > 0 else -0.5
    cells = (
        (share * trials, excess),
        ((1 - share) * trials, -excess),
        (share * other_trials, -excess),
        ((1 - share) * other_trials, excess),
    )
    deviance = 2 * sum((expected + off) * log(1 + off / expected) for expected, off in cells)
    return erfc(sqrt(max(deviance, 0.0) / 2))


def holm_threshold(chances: list[float], alpha: float) -> float:
    """The largest of these p-values that counts, for a chance of `alpha` at most of any false alarm."""
    threshold = -1.0
    for rank, value in enumerate(sorted(chances)):
        if value > alpha / (len(chances) - rank):
            break
        threshold = value
    return threshold
