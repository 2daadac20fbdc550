"""Measuring what sampling costs."""

import time
from collections import deque
from typing import NamedTuple

from fleetprof_workers.agent.linux import procfs

_WINDOW_SECONDS = 2.0
_WINDOW_TICKS = 20
_MIN_TICKS = 8
# The count of ticks reaches us through a progress bar and the supervisor, so it is up to this old.
_COUNT_LAG_SECONDS = 0.15
# Beyond twice the planned share of a core, which ticks that come at random can reach by chance.
_SURGE_CORES = 0.3
_SURGE_SECONDS = 0.15


class Cost(NamedTuple):
    """Seconds per tick. The rate is lowered only by `least`, so that noise doesn't change the plan."""

    likely: float
    least: float


class _Reading(NamedTuple):
    at: float
    ticks: int
    spent_seconds: float


class CostMeter:
    """What a tick has cost lately, from readings of a `RunCost`."""

    def __init__(self, rate: int, planned_cost: float, at: float) -> None:
        self._rate = rate
        self._surge_cores = _SURGE_CORES + 2 * rate * planned_cost
        self._history = deque([_Reading(at, 0, 0.0)])

    def note(self, at: float, ticks: int, spent_seconds: float) -> Cost | None:
        """Returns None until there are enough readings."""
        history, now = self._history, _Reading(at, ticks, spent_seconds)
        history.append(now)
        while at - history[1].at > _WINDOW_SECONDS and ticks - history[1].ticks >= _WINDOW_TICKS:
            history.popleft()
        usual = self._between(history[0], now)
        lately = next((then for then in reversed(history) if at - then.at >= _SURGE_SECONDS), None)
        # When a target grows far costlier, its earlier cost no longer applies.
        if lately and self._is_surge(lately, now):
            recent = self._between(lately, now)
            if recent.likely > 2 * usual.likely and ticks > lately.ticks:
                return recent
        return usual if ticks - history[0].ticks >= _MIN_TICKS or self._is_surge(history[0], now) else None

    def _between(self, then: _Reading, now: _Reading) -> Cost:
        spent, ticks = max(now.spent_seconds - then.spent_seconds, 1e-6), max(now.ticks - then.ticks, 1)
        uncounted = _COUNT_LAG_SECONDS * min(self._rate, ticks / max(now.at - then.at, 1e-3))
        # Between two counts their lags cancel out, but the first reading has none.
        return Cost(spent / (ticks + (0 if then.ticks else uncounted / 2)), spent / (ticks + uncounted + 1))

    def _is_surge(self, then: _Reading, now: _Reading) -> bool:
        window = now.at - then.at
        return (
            window >= _SURGE_SECONDS and now.spent_seconds - then.spent_seconds > self._surge_cores * window
        )


class RunCost:
    """What a run has cost so far: py-spy's CPU time, or on a crowded node the longer time of its pauses.

    Under moderate load py-spy waits for a core between pauses, for up to twice its CPU time. Half of any
    further wait counts as pauses, up to the time that the target's busiest thread was not runnable.
    """

    def __init__(self, spy_pid: int, target_pid: int, *, pausing: bool) -> None:
        self._spy_pid, self._target_pid, self._pausing = spy_pid, target_pid, pausing
        self._began = time.monotonic()
        self._cpu_before = procfs.cpu_seconds(spy_pid) or 0.0
        self._spy_before = _schedules(spy_pid)
        self._target_before = _schedules(target_pid) if pausing else {}
        self.seconds = 0.0

    def read(self) -> float:
        if (used := procfs.cpu_seconds(self._spy_pid)) is None:
            return self.seconds
        spent = used - self._cpu_before
        if self._pausing:
            # py-spy's main thread only stores samples, and pauses nothing.
            waited = sum(
                now.run_queue_seconds - self._spy_before[tid].run_queue_seconds
                for tid, now in _schedules(self._spy_pid).items()
                if tid != self._spy_pid and tid in self._spy_before
            )
            if (excess := waited - 2 * spent) > 0:
                spent = max(spent, min(spent + excess / 2, self._not_runnable_seconds()))
        self.seconds = max(self.seconds, spent)
        return self.seconds

    def _not_runnable_seconds(self) -> float:
        now, before = _schedules(self._target_pid), self._target_before
        runnable = max((sum(now[tid]) - sum(before[tid]) for tid in now.keys() & before.keys()), default=0.0)
        return time.monotonic() - self._began - runnable


def _schedules(pid: int) -> dict[int, procfs.Schedule]:
    return {tid: found for tid in procfs.thread_ids(pid) if (found := procfs.schedule(pid, tid))}
