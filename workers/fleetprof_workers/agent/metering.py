"""What a tick costs lately, from py-spy's CPU time. A pause lasts a little less, on a loaded node too."""

from collections import deque
from typing import NamedTuple

_WINDOW_SECONDS = 2.0
_WINDOW_TICKS = 20
_MIN_TICKS = 8
# The count of ticks reaches us through a progress bar and the supervisor, so it is up to this old.
_COUNT_LAG_SECONDS = 0.15
# Beyond twice the planned share of a core, which ticks that come at random can reach by chance.
_SURGE_CORES = 0.3
_SURGE_SECONDS = 0.15


class Cost(NamedTuple):
    """Seconds a tick. Slowing down goes by the least it can be, so that noise changes no plan."""

    likely: float
    least: float


class _Reading(NamedTuple):
    at: float
    ticks: int
    cpu_seconds: float


class CostMeter:
    def __init__(self, rate: int, planned_cost: float, at: float, cpu_seconds: float) -> None:
        self._rate = rate
        self._surge_cores = _SURGE_CORES + 2 * rate * planned_cost
        self._history = deque([_Reading(at, 0, cpu_seconds)])

    def note(self, at: float, ticks: int, cpu_seconds: float) -> Cost | None:
        """None until there is enough to go by."""
        history, now = self._history, _Reading(at, ticks, cpu_seconds)
        history.append(now)
        while at - history[1].at > _WINDOW_SECONDS and ticks - history[1].ticks >= _WINDOW_TICKS:
            history.popleft()
        usual = self._between(history[0], now)
        lately = next((then for then in reversed(history) if at - then.at >= _SURGE_SECONDS), None)
        # When a target grows far costlier, what it cost before says nothing.
        if lately and self._is_surge(lately, now):
            recent = self._between(lately, now)
            if recent.likely > 2 * usual.likely and ticks > lately.ticks:
                return recent
        return usual if ticks - history[0].ticks >= _MIN_TICKS or self._is_surge(history[0], now) else None

    def _between(self, then: _Reading, now: _Reading) -> Cost:
        spent, ticks = max(now.cpu_seconds - then.cpu_seconds, 1e-6), max(now.ticks - then.ticks, 1)
        uncounted = _COUNT_LAG_SECONDS * min(self._rate, ticks / max(now.at - then.at, 1e-3))
        # Between two counts their lags cancel out, but the first reading has none.
        return Cost(spent / (ticks + (0 if then.ticks else uncounted / 2)), spent / (ticks + uncounted + 1))

    def _is_surge(self, then: _Reading, now: _Reading) -> bool:
        window = now.at - then.at
        return window >= _SURGE_SECONDS and now.cpu_seconds - then.cpu_seconds > self._surge_cores * window
