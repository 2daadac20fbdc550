"""Which differences between two profiles are more than noise."""

from math import sqrt
from statistics import NormalDist

from fleetprof.model.kinds import SAMPLED_KINDS
from fleetprof.profile.diff.sides import SideStats
from fleetprof.profile.frames.same_code import Function
from fleetprof.profile.noise import holm_threshold, p_value

# The chance that two profiles of the same code show any significant change.
_ALPHA = 0.05
# The highest false alarm rate for one function, however few are tested. 5% would make a CI gate flaky.
_ALPHA_EACH = 0.002
_ALPHA_CONFIRMING = 0.02
# A function with fewer independent samples, on both sides together, is not tested. It also doesn't count
# in the correction for multiple tests.
_MIN_TESTED = 5
# As a share of the larger value. A capture's duration and tick count are only this accurate.
_MIN_CHANGE = 0.05
_MIN_BYTES = 256 * 2**10
# The resolution is stated for a function with this share of the time.
_HOT_SHARE = 0.25
_COLD_SHARE = 0.05
_ALWAYS_BUSY = 0.9
# A node is crowded if threads had a core for less than this share of the time that they were runnable.
_MIN_UNCROWDED_SHARE = 0.9


class Significance:
    """`changed` holds the functions whose self value differs significantly.

    `has_unconfirmed` means that some other changes were dropped, because a crowded node explains them.
    """

    def __init__(self, base: SideStats, new: SideStats) -> None:
        self._base, self._new = base, new
        self._sampled = base.profile.kind in SAMPLED_KINDS
        self._alpha = _ALPHA_EACH
        weights = {
            function: (base.weights.get(function, 0.0), new.weights.get(function, 0.0))
            for function in base.weights.keys() | new.weights.keys()
        }
        totals = base.total, new.total
        candidates = {function for function, pair in weights.items() if self._is_large(*pair)}
        total_is_candidate = self._is_large(*totals)
        if self._sampled:
            candidates &= self._beyond_noise(weights)
            total_is_candidate = total_is_candidate and self._p_value(*totals) <= _ALPHA_EACH
        self.changed = {function for function in candidates if self._is_confirmed(*weights[function])}
        self.total_changed = total_is_candidate and self._is_confirmed(*totals)
        self.has_unconfirmed = (self.changed, self.total_changed) != (candidates, total_is_candidate)

    def resolution(self) -> float | None:
        samples = [side.sample_count(side.scale) for side in (self._base, self._new)]
        if not self._sampled or not all(samples):
            return None
        deviation = sqrt(_HOT_SHARE * (1 - _HOT_SHARE) * sum(1 / count for count in samples))
        return round(100 * min(1.0, NormalDist().inv_cdf(1 - self._alpha / 2) * deviation), 1)

    def _beyond_noise(self, weights: dict[Function, tuple[float, float]]) -> set[Function]:
        p_values = {
            function: self._p_value(before, after)
            for function, (before, after) in weights.items()
            if self._base.sample_count(before) + self._new.sample_count(after) >= _MIN_TESTED
        }
        self._alpha = min(_ALPHA_EACH, _ALPHA / max(len(p_values), 1))
        threshold = min(_ALPHA_EACH, holm_threshold(list(p_values.values()), _ALPHA))
        return {function for function, value in p_values.items() if value <= threshold}

    def _p_value(self, before: float, after: float) -> float:
        """Each tick is a trial for each thread that could have been in the function."""
        base, new = self._base, self._new
        threads = max(base.threads, new.threads)
        trials = (base.sample_count(threads * base.exposure), new.sample_count(threads * new.exposure))
        return p_value(base.sample_count(before), trials[0], new.sample_count(after), trials[1])

    def _is_large(self, before: float, after: float) -> bool:
        unit = self._base.profile.unit
        low, high = sorted((self._base.value(before), self._new.value(after)))
        return unit != "threads" and high - low > max(_MIN_CHANGE * high, _MIN_BYTES * (unit == "bytes"))

    def _is_confirmed(self, before: float, after: float) -> bool:
        """Whether the function's share changed too, or the kernel's CPU time and runnable time both did.

        On a crowded node all values rise or fall together. A thread that waits for a core is sampled as
        running, and the sampler may get a core only when the target gives it up.
        """
        base, new = self._base, self._new
        if not base.kernel_totals or not new.kernel_totals:
            return True
        grew = new.value(after) > base.value(before)
        less, more = ((base, before), (new, after)) if grew else ((new, after), (base, before))
        if _crowding_explains(*less, *more):
            return False
        shares = before / base.total, after / new.total
        base_counts = base.sample_count(before), base.sample_count(base.total)
        new_counts = new.sample_count(after), new.sample_count(new.total)
        if (shares[1] > shares[0]) == grew and p_value(*base_counts, *new_counts) <= _ALPHA_CONFIRMING:
            return True
        counted = [
            (shares[0] * was, shares[1] * now)
            for was, now in zip(base.kernel_totals, new.kernel_totals, strict=True)
        ]
        return all(
            (new.value(now) > base.value(was)) == grew
            and self._is_large(was, now)
            and self._p_value(was, now) <= _ALPHA_CONFIRMING
            for was, now in counted
        )


def _crowding_explains(less: SideStats, smaller: float, more: SideStats, larger: float) -> bool:
    """Whether waiting for a core can explain the growth. It skews the shares of a process that sleeps."""
    assert less.kernel_totals and more.kernel_totals
    ran, ready = map(less.value, less.kernel_totals)
    now_ran, now_ready = map(more.value, more.kernel_totals)
    # On a very crowded node the kernel's counts are too low, even for a process that never sleeps.
    if max(now_ready, more.value(more.total)) >= _ALWAYS_BUSY * more.threads:
        return False
    growth = more.value(larger) - less.value(smaller)
    # The sampler and the target are scheduled in step. Real growth would also shorten the target's sleep.
    if min(ran / ready, now_ran / now_ready) < _MIN_UNCROWDED_SHARE and now_ready - ready < growth / 4:
        return True
    # A woken thread waits for a core at the line where it slept, so that line is sampled as running.
    more_waiting = (now_ready - now_ran) - (ready - ran)
    return smaller < _COLD_SHARE * less.total and now_ran <= ran and growth < 1.5 * more_waiting
