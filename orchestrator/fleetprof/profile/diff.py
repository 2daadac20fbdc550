"""Comparing two profiles by function, and deciding whether the new one is worse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isfinite, sqrt
from statistics import NormalDist

from fleetprof.errors import FleetprofError
from fleetprof.model.base import Notice
from fleetprof.model.diff import DEFAULT_MAX_REGRESSION, Change, Diff, Side
from fleetprof.model.summary import MissingMember
from fleetprof.profile.measured import Measured, measure_both
from fleetprof.profile.merge import measure
from fleetprof.profile.model import Profile
from fleetprof.profile.noise import chance, holm_threshold
from fleetprof.profile.origin import is_application
from fleetprof.profile.parked import is_idle_frame
from fleetprof.profile.same_code import Function
from fleetprof.profile.verdict import decide

# The chance that two profiles of the same code show any significant change.
_ALPHA = 0.05
_TOTAL_ALPHA = 0.002
# A function with fewer independent samples on both sides together is not tested, and doesn't make the test
# of the others stricter.
_MIN_TESTED = 5
# Of the larger value. The length of a capture and its count of ticks are known no better than this.
_MIN_CHANGE = 0.05
_MIN_BYTES = 256 * 2**10
_OTHER_CHANGES = 200
# The share at which `resolution` is given.
_HOT = 0.25


def diff(
    base: Profile,
    new: Profile,
    *,
    max_regression: float | None = None,
    base_missing: Sequence[MissingMember] = (),
    new_missing: Sequence[MissingMember] = (),
    base_id: str = "",
    new_id: str = "",
) -> Diff:
    limit = DEFAULT_MAX_REGRESSION if max_regression is None else max_regression
    _check(base, new, limit)
    pair = _Pair(*measure_both(base, new))
    functions = sorted(pair.base.weights.keys() | pair.new.weights.keys())
    significant, starved, tested = pair.significant(functions)
    changes = [pair.change(function, function in significant, limit) for function in functions]
    changes.sort(
        key=lambda change: (not change.regressed, not change.significant, -abs(change.points), -change.points)
    )
    result = Diff(
        verdict="",
        kind=base.kind,
        unit=base.unit,
        max_regression=limit,
        resolution=pair.resolution(tested),
        base=_side(pair.base, base_id, base_missing),
        new=_side(pair.new, new_id, new_missing),
        total_points=pair.points(pair.base.total, pair.new.total),
        total_significant=pair.total_is_significant(),
        functions=len(functions),
        changes=changes[: len(significant) + _OTHER_CHANGES],
        warnings=list(_warnings(pair.base, pair.new, starved)),
    )
    result.verdict, result.detail = decide(result, min(pair.base.ticks, pair.new.ticks))
    return result


def _check(base: Profile, new: Profile, limit: float) -> None:
    if measure(base) != measure(new):
        raise FleetprofError(
            "invalid_request",
            f"The base is a {measure(base)} profile and the new one is a {measure(new)} profile.",
            "Compare profiles or batches of one kind.",
        )
    if not isfinite(limit) or limit < 0:
        raise FleetprofError(
            "invalid_request", f"`max_regression` is {limit}.", "Give a number of points, 0 or more."
        )


@dataclass
class _Pair:
    base: Measured
    new: Measured

    def points(self, base_weight: float, new_weight: float) -> float:
        larger = max(self.base.value(self.base.total), self.new.value(self.new.total))
        growth = self.new.value(new_weight) - self.base.value(base_weight)
        return round(100 * growth / larger, 2) if larger else 0.0

    def change(self, function: Function, significant: bool, limit: float) -> Change:
        base, new = self.base, self.new
        before, after = base.weights.get(function, 0.0), new.weights.get(function, 0.0)
        frame = new.frames.get(function) or base.frames[function]
        points = self.points(before, after)
        # Faster code leaves more time to wait for work. A wait in `threading` may be for a lock, though.
        spare = (
            base.profile.kind == "wall" and is_idle_frame(frame) and not frame.file.endswith("/threading.py")
        )
        return Change(
            **frame._asdict(),
            application=is_application(frame.file),
            base_value=round(base.value(before), 6),
            new_value=round(new.value(after), 6),
            base_share=round(before / base.total, 6) if base.total else 0.0,
            new_share=round(after / new.total, 6) if new.total else 0.0,
            points=points,
            significant=significant,
            regressed=significant and points > limit and not spare,
        )

    def significant(self, functions: list[Function]) -> tuple[set[Function], bool, int]:
        """The functions that changed, whether others only seemed to, and how many were tested."""
        base, new = self.base, self.new
        weights = {f: (base.weights.get(f, 0.0), new.weights.get(f, 0.0)) for f in functions}
        if base.profile.unit != "seconds":
            return {f for f, pair in weights.items() if self._is_large(*pair)}, False, len(functions)
        chances = {
            function: self._chance(before, after)
            for function, (before, after) in weights.items()
            if base.hits(before) + new.hits(after) >= _MIN_TESTED
        }
        threshold = holm_threshold(list(chances.values()), _ALPHA)
        changed = {f for f, value in chances.items() if value <= threshold and self._is_large(*weights[f])}
        confirmed = {function for function in changed if self._is_not_starvation(*weights[function])}
        return confirmed, confirmed != changed, len(chances)

    def total_is_significant(self) -> bool:
        totals = self.base.total, self.new.total
        if self.base.profile.unit != "seconds":
            return self._is_large(*totals)
        return (
            self._is_large(*totals)
            and self._chance(*totals) <= _TOTAL_ALPHA
            and self._is_not_starvation(*totals)
        )

    def resolution(self, tested: int) -> float | None:
        samples = [side.hits(side.total) for side in (self.base, self.new)]
        if self.base.profile.unit != "seconds" or not all(samples):
            return None
        deviations = NormalDist().inv_cdf(1 - _ALPHA / max(tested, 1) / 2)
        return round(min(100, 100 * deviations * sqrt(_HOT * (1 - _HOT) * sum(1 / n for n in samples))), 1)

    def _chance(self, before: float, after: float) -> float:
        """Each tick is a trial for each thread that could have been in the function."""
        base, new = self.base, self.new
        threads = max(base.threads, new.threads)
        return chance(
            base.hits(before),
            base.hits(threads * base.exposure),
            new.hits(after),
            new.hits(threads * new.exposure),
        )

    def _is_large(self, before: float, after: float) -> bool:
        low, high = sorted((self.base.value(before), self.new.value(after)))
        if self.base.profile.unit == "threads":
            return False
        return high - low > max(_MIN_CHANGE * high, _MIN_BYTES if self.base.profile.unit == "bytes" else 0)

    def _is_not_starvation(self, before: float, after: float) -> bool:
        """A thread that waits for a core is sampled as running, so a crowded node inflates every value.

        A change is the code's own if it shows in the function's share, or in the time really spent on a core.
        """
        base, new = self.base, self.new
        if base.on_core is None or new.on_core is None or abs(base.on_core - new.on_core) < _MIN_CHANGE:
            return True
        grew = new.value(after) > base.value(before)
        if base.total and new.total and (after / new.total > before / base.total) == grew:
            shares = base.hits(before), base.hits(base.total), new.hits(after), new.hits(new.total)
            if chance(*shares) <= _TOTAL_ALPHA:
                return True
        most = max(base.on_core, new.on_core)
        before, after = before * base.on_core / most, after * new.on_core / most
        still = (new.value(after) > base.value(before)) == grew and self._is_large(before, after)
        return still and self._chance(before, after) <= _TOTAL_ALPHA


def _side(side: Measured, source_id: str, missing: Sequence[MissingMember]) -> Side:
    return Side(
        id=source_id,
        samples=side.samples,
        total=round(side.value(side.total), 6),
        processes=len(side.profile.processes),
        elapsed=round(side.profile.elapsed, 3),
        missing=list(missing),
    )


def _warnings(base: Measured, new: Measured, starved: bool) -> Iterator[Notice]:
    if starved:
        yield Notice(
            code="waited_for_cores",
            detail=f"Running threads had a core {base.on_core:.0%} of the time in the base and "
            f"{new.on_core:.0%} in the new. Changes that this alone explains are not marked significant.",
        )
    for name, side in (("base", base), ("new", new)):
        if side.profile.partial:
            yield Notice(code="partial", detail=f"The {name} capture ended early.")
    counts = len(base.profile.processes), len(new.profile.processes)
    if counts[0] != counts[1]:
        yield Notice(
            code="process_counts_differ",
            detail=f"The base has {counts[0]:,} processes and the new one {counts[1]:,}. Values are per "
            "process, so they are comparable only if each process had the same load.",
        )
    shorter, longer = sorted((base.profile.elapsed, new.profile.elapsed))
    if base.profile.unit == "bytes" and longer > 1.25 * shorter:
        yield Notice(
            code="durations_differ",
            detail=f"The captures took {base.profile.elapsed:.1f} s and {new.profile.elapsed:.1f} s. "
            "Sizes are not scaled by time, and a longer capture sees more allocations.",
        )
    modes = [{s.mode for p in side.profile.processes for s in p.segments} for side in (base, new)]
    if base.profile.unit == "seconds" and all(modes) and modes[0] != modes[1]:
        yield Notice(
            code="sampling_differs",
            detail="One side was sampled with pausing and the other, at least in part, without. "
            "That can move time between very short functions and their callers.",
        )
