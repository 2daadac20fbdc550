"""Keeps py-spy within the limits on CPU and on pauses. Its rate is fixed when a run starts."""

from collections.abc import Sequence

from fleetprof.model.probe import ProbeOptions
from fleetprof_workers.probe.capture.budget import AUTO_RATE, PAUSE_SHARE, NodeBudget
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.settings import ProbeSettings

# The share of a core that sampling without pausing may take, unless the request gives a rate.
_NONPAUSING_CORES = 0.25
# A run aims under its limit, and may exceed it by a little, because py-spy's ticks come at random times.
_AIM = 0.8
_EXCESS_SECONDS = 0.05
_EXCESS_TICKS = 8

# py-spy's CPU time on the targets of benchmarks/harm.py.
_TICK_SECONDS = 140e-6
_THREAD_SECONDS = 45e-6
_FRAME_SECONDS = 21e-6


class RateLimit:
    """Its limit is a share of a core. While py-spy pauses, that is also the share of the target's time."""

    def __init__(self, options: ProbeOptions, settings: ProbeSettings, budget: NodeBudget) -> None:
        self._options, self._budget = options, budget
        self._wanted_rate = min(options.rate or AUTO_RATE, settings.max_rate)
        if options.must_pause:
            self._limit = settings.max_pause if options.rate else min(PAUSE_SHARE, settings.max_pause)
        else:
            self._limit = 1.0 if options.rate else _NONPAUSING_CORES
        self.tick_seconds = _TICK_SECONDS
        self._rate = 1
        # The run's age and cost when it was last within the limit.
        self._within_at = (0.0, 0.0)

    def estimate(self, depths: Sequence[int]) -> None:
        """Raises the expected cost of a tick to that of stacks this deep. Parked threads cost as much."""
        read = [max(depths, default=0)] if self._options.kind == "gil" else depths
        estimate = _TICK_SECONDS + _THREAD_SECONDS * len(depths) + _FRAME_SECONDS * sum(read)
        self.tick_seconds = max(self.tick_seconds, estimate)

    def start_run(self) -> int:
        """Returns its rate."""
        self._rate = max(1, min(self._wanted_rate, int(_AIM * self._cores() / self.tick_seconds)))
        self._within_at = (0.0, 0.0)
        return self._rate

    def is_exceeded(self, age_seconds: float, spent_seconds: float) -> bool:
        """Takes a reading of the run. If it returns True, the next run gets a lower rate."""
        window, spent = age_seconds - self._within_at[0], spent_seconds - self._within_at[1]
        excess = spent - self._cores() * window
        if excess <= 0:
            self._within_at = (age_seconds, spent_seconds)
        if excess <= _EXCESS_SECONDS + _EXCESS_TICKS * self.tick_seconds or self._rate == 1:
            return False
        self.tick_seconds = spent / (self._rate * window)
        return True

    def release(self) -> None:
        self._budget.release(self)

    def _cores(self) -> float:
        demand = min(self._wanted_rate * self.tick_seconds / _AIM, self._limit)
        return min(self._limit, self._budget.claim(self, demand))


class RunCost:
    """What a run has cost so far: py-spy's CPU time, and on a crowded node a part of its waits for a core.

    Under moderate load py-spy waits between pauses, for up to twice its CPU time. Half of any further wait
    is taken to fall within pauses, up to the time that the target's busiest thread was not runnable.
    """

    def __init__(self, spy_pid: int, target_pid: int, *, pausing: bool) -> None:
        self._spy_pid, self._target_pid, self._pausing = spy_pid, target_pid, pausing
        self._cpu_before = procfs.cpu_seconds(spy_pid) or 0.0
        self._spy_before = _schedules(spy_pid)
        self._target_before = _schedules(target_pid) if pausing else {}
        self._seconds = 0.0

    def read(self, age_seconds: float) -> float:
        if (used := procfs.cpu_seconds(self._spy_pid)) is None:
            return self._seconds
        spent = used - self._cpu_before
        if self._pausing:
            # py-spy's main thread only stores samples, and pauses nothing.
            waited = sum(
                now.run_queue_seconds - self._spy_before[tid].run_queue_seconds
                for tid, now in _schedules(self._spy_pid).items()
                if tid != self._spy_pid and tid in self._spy_before
            )
            if (excess := waited - 2 * spent) > 0:
                spent = max(spent, min(spent + excess / 2, age_seconds - self._runnable_seconds()))
        self._seconds = max(self._seconds, spent)
        return self._seconds

    def _runnable_seconds(self) -> float:
        now, before = _schedules(self._target_pid), self._target_before
        return max((sum(now[tid]) - sum(before[tid]) for tid in now.keys() & before.keys()), default=0.0)


def paused_seconds(spent_seconds: float, ticks: int) -> float:
    """The part of a run's cost for which it held the target. Some of a tick's work comes before and after."""
    return max(spent_seconds - ticks * _TICK_SECONDS, spent_seconds / 2)


def _schedules(pid: int) -> dict[int, procfs.Schedule]:
    return {tid: found for tid in procfs.thread_ids(pid) if (found := procfs.schedule(pid, tid))}
