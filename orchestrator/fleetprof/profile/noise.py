"""Sampling noise: how independent a profile's samples are, and whether two counts differ significantly."""

from collections import defaultdict
from math import erfc, log, sqrt

from fleetprof.common.errors import Notice
from fleetprof.common.text import plural
from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import Profile, ProfiledProcess, Thread

FEW_SAMPLES = 50
_BLOCKS = 12
_MIN_BLOCK_SAMPLES = 5
# Rarer functions are tested together, because the chi-squared test needs this expected count in each block.
_MIN_EXPECTED = 1.0
# The typical length of one wait for a core, on a node with a few busy threads for each core.
_WAIT_SECONDS = 0.01


def few_samples_warning(profile: Profile) -> Notice | None:
    samples = sum(run.samples for _, thread in profile.threads() for run in thread.runs)
    # One sample of tasks can stand for thousands.
    if profile.unit != "seconds" or profile.tasks or not 0 < samples < FEW_SAMPLES:
        return None
    return Notice(
        code=WarningCode.FEW_SAMPLES,
        detail=f"Only {plural(samples, 'sample')}: a share can be off by {100 / samples**0.5:.0f} points. "
        "Profile for longer, or while the process is busier.",
    )


def variance_inflation(profile: Profile, process: ProfiledProcess) -> float:
    """How many of a process's samples carry as much information as one independent sample: 1 or more.

    A thread that waits for a core, or works in long phases, shows the same stack many times in a row. Its
    functions' shares then vary more between blocks of the capture than chance explains. This is that ratio.
    """
    if process.variance_inflation is not None:
        return process.variance_inflation
    if profile.unit != "seconds":
        return 1.0
    measured = [_chi_squared(profile, thread) for thread in process.threads]
    statistic, freedom = sum(pair[0] for pair in measured), sum(pair[1] for pair in measured)
    # For independent samples, the statistic has mean `freedom` and variance `2 * freedom`.
    if not freedom or statistic <= freedom + sqrt(2 * freedom):
        return _inflation_from_run_queue(process)
    # Add a margin: the ratio is a rough estimate, and too low a value causes false alarms.
    return max(_inflation_from_run_queue(process), statistic / freedom * (1 + sqrt(0.5 / freedom)))


def _inflation_from_run_queue(process: ProfiledProcess) -> float:
    """A lower bound from the time spent waiting for a core. A short capture's variation can miss it."""
    waited, ran = process.run_queue_seconds or 0.0, process.cpu_seconds or 0.0
    if not waited or not process.elapsed:
        return 1.0
    rate = process.ticks / process.elapsed
    return 1 + 2 * waited / (waited + ran) * rate * _WAIT_SECONDS


def _chi_squared(profile: Profile, thread: Thread) -> tuple[float, int]:
    """Pearson's statistic for innermost function against block of time, and its degrees of freedom."""
    samples = sum(run.samples for run in thread.runs)
    count = min(_BLOCKS, samples // _MIN_BLOCK_SAMPLES)
    # If no stack appears twice, the runs may have been added up, and then their order means nothing.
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


def p_value(hits: float, trials: float, other_hits: float, other_trials: float) -> float:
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


def holm_threshold(p_values: list[float], alpha: float) -> float:
    """Holm's method: the largest significant p-value, if the chance of any false alarm is at most `alpha`."""
    threshold = -1.0
    for rank, value in enumerate(sorted(p_values)):
        if value > alpha / (len(p_values) - rank):
            break
        threshold = value
    return threshold
