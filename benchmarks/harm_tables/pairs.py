"""The share of its throughput that a target keeps, from pairs of windows with and without sampling.

There are two figures, each with a 95% confidence interval from resampling the pairs:

- "Work done" compares the rounds of work in all sampled windows with those in all others. It leaves nothing
  out, so the changing speed of a shared machine makes its interval wide.
- "At equal speed" first divides each window's rounds by the machine's speed, taken from the median round
  in each millisecond. Every interruption counts in full, and so do the slow rounds that follow it. The figure
  is the median over the pairs. It is blind to an even slowdown, and to a cost that most windows don't have.

A limit is missed if the second figure is below it, or the whole interval of the first.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from benchmarks.harm_tables.crowd import Work
from numpy.typing import NDArray

HEADINGS = ("Work done", "At equal speed")
ALONE_SECONDS = 0.2
# Before each window, for what has just happened to end, and for this process to go to sleep.
SETTLE_SECONDS = 0.02
_RESAMPLES = 4000


class Pair(NamedTuple):
    sampled: Work
    # One window on each side of the sampled one, so that a steady drift in speed cancels out.
    before: Work
    after: Work


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2%} ({100 * self.low:.2f} to {100 * self.high:.2f})"


class Kept(NamedTuple):
    work_done: Estimate
    at_equal_speed: Estimate

    def is_below(self, limit: float) -> bool:
        return self.at_equal_speed.value < limit or self.work_done.high < limit

    def rules_out(self, share: float) -> bool:
        return any(not estimate.low <= share <= estimate.high for estimate in self)


def sleep_through(seconds: float) -> tuple[float, float]:
    """Gives the start and the end of a window of that length."""
    began = time.monotonic() + SETTLE_SECONDS
    time.sleep(SETTLE_SECONDS + seconds)
    return began, began + seconds


def kept(pairs: list[Pair]) -> Kept:
    sampled = np.array([pair.sampled for pair in pairs])
    alone = np.array([pair.before for pair in pairs]) + np.array([pair.after for pair in pairs])
    rates = [rounds / seconds for rounds, seconds, _ in (sampled.T, alone.T)]
    shares = [uninterrupted / seconds for _, seconds, uninterrupted in (sampled.T, alone.T)]
    return Kept(
        _estimate(len(pairs), lambda picks: rates[0][picks].sum() / rates[1][picks].sum()),
        _estimate(len(pairs), lambda picks: float(np.median(shares[0][picks] / shares[1][picks]))),
    )


def _estimate(count: int, figure: Callable[[NDArray[np.int64]], float]) -> Estimate:
    resamples = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    low, high = np.quantile([figure(picks) for picks in resamples], [0.025, 0.975])
    return Estimate(figure(np.arange(count)), low, high)
