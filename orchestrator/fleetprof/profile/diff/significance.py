"""Which differences between two profiles are more than noise."""

from math import sqrt
from statistics import NormalDist

from fleetprof.profile.diff.sides import Measured
from fleetprof.profile.frames.same_code import Function
from fleetprof.profile.noise import chance, holm_threshold

# The chance that two profiles of the same code show any significant change.
_ALPHA = 0.05
# No one test is laxer than this, however few there are: a gate that fails one run in twenty gets removed.
_ALPHA_EACH = 0.002
_ALPHA_CONFIRMING = 0.02
# A function with fewer independent samples on both sides together is not tested, and doesn't make the test
# of the others stricter.
_MIN_TESTED = 5
# Of the larger value. The length of a capture and its count of ticks are known no better than this.
_MIN_CHANGE = 0.05
_MIN_BYTES = 256 * 2**10
# The share at which the resolution is given.
_HOT_SHARE = 0.25
_COLD_SHARE = 0.05
_ALWAYS_BUSY = 0.9
# Of the time that threads were ready to run, the part in which they had a core.
_UNCROWDED = 0.9


class Significance:
    """`changed` holds the functions whose self value differs. `set_aside` says that more seemed to."""

    def __init__(self, base: Measured, new: Measured) -> None:
        self._base, self._new = base, new
        self._sampled = base.profile.unit == "seconds"
        self._alpha = _ALPHA_EACH
        weights = {
            function: (base.weights.get(function, 0.0), new.weights.get(function, 0.0))
            for function in base.weights.keys() | new.weights.keys()
        }
        totals = base.total, new.total
        seeming = {function for function, pair in weights.items() if self._is_large(*pair)}
        total_seems = self._is_large(*totals)
        if self._sampled:
            seeming &= self._beyond_noise(weights)
            total_seems = total_seems and self._chance(*totals) <= _ALPHA_EACH
        self.changed = {function for function in seeming if self._is_confirmed(*weights[function])}
        self.total_changed = total_seems and self._is_confirmed(*totals)
        self.set_aside = (self.changed, self.total_changed) != (seeming, total_seems)

    def resolution(self) -> float | None:
        samples = [side.hits(side.scale) for side in (self._base, self._new)]
        if not self._sampled or not all(samples):
            return None
        deviation = sqrt(_HOT_SHARE * (1 - _HOT_SHARE) * sum(1 / count for count in samples))
        return round(100 * min(1.0, NormalDist().inv_cdf(1 - self._alpha / 2) * deviation), 1)

    def _beyond_noise(self, weights: dict[Function, tuple[float, float]]) -> set[Function]:
        chances = {
            function: self._chance(before, after)
            for function, (before, after) in weights.items()
            if self._base.hits(before) + self._new.hits(after) >= _MIN_TESTED
        }
        self._alpha = min(_ALPHA_EACH, _ALPHA / max(len(chances), 1))
        threshold = min(_ALPHA_EACH, holm_threshold(list(chances.values()), _ALPHA))
        return {function for function, value in chances.items() if value <= threshold}

    def _chance(self, before: float, after: float) -> float:
        """Each tick is a trial for each thread that could have been in the function."""
        base, new = self._base, self._new
        threads = max(base.threads, new.threads)
        trials = base.hits(threads * base.exposure), new.hits(threads * new.exposure)
        return chance(base.hits(before), trials[0], new.hits(after), trials[1])

    def _is_large(self, before: float, after: float) -> bool:
        unit = self._base.profile.unit
        low, high = sorted((self._base.value(before), self._new.value(after)))
        return unit != "threads" and high - low > max(_MIN_CHANGE * high, _MIN_BYTES * (unit == "bytes"))

    def _is_confirmed(self, before: float, after: float) -> bool:
        """On a crowded node all values rise or fall together: a thread that waits for a core is sampled as
        running, and the sampler may get a core only when the target leaves it.

        So a change must show in the function's share too, or else in both of the kernel's counts.
        """
        base, new = self._base, self._new
        if not base.kernel_totals or not new.kernel_totals:
            return True
        grew = new.value(after) > base.value(before)
        if (
            _crowding_explains(base, before, new, after)
            if grew
            else _crowding_explains(new, after, base, before)
        ):
            return False
        shares = before / base.total, after / new.total
        hits = base.hits(before), base.hits(base.total), new.hits(after), new.hits(new.total)
        if (shares[1] > shares[0]) == grew and chance(*hits) <= _ALPHA_CONFIRMING:
            return True
        counted = [
            (shares[0] * was, shares[1] * now)
            for was, now in zip(base.kernel_totals, new.kernel_totals, strict=True)
        ]
        return all(
            (new.value(now) > base.value(was)) == grew
            and self._is_large(was, now)
            and self._chance(was, now) <= _ALPHA_CONFIRMING
            for was, now in counted
        )


def _crowding_explains(less: Measured, smaller: float, more: Measured, larger: float) -> bool:
    """For a process that often sleeps, a crowded node also skews shares, in two ways."""
    assert less.kernel_totals and more.kernel_totals
    ran, ready = map(less.value, less.kernel_totals)
    now_ran, now_ready = map(more.value, more.kernel_totals)
    # On a very crowded node the kernel's counts fall short even for a process that never sleeps.
    if max(now_ready, more.value(more.total)) >= _ALWAYS_BUSY * more.threads:
        return False
    growth = more.value(larger) - less.value(smaller)
    # The sampler's turns on a core fall in step with the target's. Real growth would cut into its sleep.
    if min(ran / ready, now_ran / now_ready) < _UNCROWDED and now_ready - ready < growth / 4:
        return True
    # A thread that wakes waits for a core at the line where it slept, which then seems to run.
    more_waiting = (now_ready - now_ran) - (ready - ran)
    return smaller < _COLD_SHARE * less.total and now_ran <= ran and growth < 1.5 * more_waiting
