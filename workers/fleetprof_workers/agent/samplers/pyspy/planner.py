"""Choosing how to sample: whether to pause the target, and how often."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleetprof.model.options import CaptureOptions
from fleetprof_workers.agent.capture.budget import AUTO_RATE, PAUSE_SHARE
from fleetprof_workers.agent.samplers.pyspy.cost_meter import Cost

# The share of a core that sampling without pausing may take, unless the request gives a rate.
NONPAUSING_CORES = 0.25
# Below this rate, many stacks that may be torn are more useful than a few exact ones.
USEFUL_PAUSING_RATE = 18
# Plans aim a little under a limit, so that noise in the cost doesn't force a new plan.
_AIM = 0.92

# py-spy's CPU time on the targets of benchmarks/harm.py. They set the first plan; measured cost takes over.
_TICK_SECONDS = 140e-6
_THREAD_SECONDS = 45e-6
_FRAME_SECONDS = 21e-6
_NATIVE_THREAD_SECONDS = 400e-6


class Plan(NamedTuple):
    pausing: bool
    rate: int


def estimate_cost(depths: Sequence[int], *, gil_only: bool, native: bool) -> float:
    """The seconds that one tick takes, given how deep each thread's stack is. Parked threads cost as much."""
    read = [max(depths, default=0)] if gil_only else depths
    unwinding = _NATIVE_THREAD_SECONDS * len(read) if native else 0.0
    return _TICK_SECONDS + _THREAD_SECONDS * len(depths) + _FRAME_SECONDS * sum(read) + unwinding


def pause_of(cost: float) -> float:
    """How long a pausing tick of this cost holds the target. Some of the work comes before and after."""
    return max(cost - _TICK_SECONDS, cost / 2)


@dataclass(frozen=True)
class Planner:
    options: CaptureOptions
    max_rate: int
    max_pause: float

    def _limit(self, pausing: bool) -> float:
        """The cores that a plan may use, which when pausing is also the share of the target's time."""
        if not pausing:
            return 1.0 if self.options.rate else NONPAUSING_CORES
        asked_for = self.options.rate and self.options.must_pause
        return self.max_pause if asked_for else min(PAUSE_SHARE, self.max_pause)

    def plan(self, cost: float, cores: float, *, may_pause: bool = True) -> Plan:
        """The best plan at `cost` seconds a tick, with `cores` of the node's budget."""
        wanted = min(self.options.rate or AUTO_RATE, self.max_rate)

        def rate_within(limit: float) -> int:
            return max(1, min(wanted, int(_AIM * limit / cost)))

        if self.options.must_pause or self.options.sampling == "nonpausing" or not may_pause:
            pausing = self.options.must_pause and may_pause
        else:
            needed = wanted if self.options.rate else min(wanted, USEFUL_PAUSING_RATE)
            affordable = _AIM * self._limit(True) / cost
            # If the node's budget is what limits the rate, not pausing would gain nothing.
            pausing = affordable >= min(needed, _AIM * cores / cost)
        return Plan(pausing, rate_within(min(self._limit(pausing), cores)))

    def should_change(
        self, current: Plan, cost: Cost, cores: float, *, may_pause: bool, settled: bool, may_gain: bool
    ) -> bool:
        """A change loses a moment of sampling, so change only for an exceeded limit or a clear gain.

        Until a run has `settled`, py-spy's first and slowest ticks weigh too much to act on a small excess.
        """
        best = self.plan(cost.likely, cores, may_pause=may_pause)
        if best == current:
            return False
        if current.pausing and not may_pause:
            return True
        if current.rate * cost.least > (1.05 if settled else 1.75) * min(self._limit(current.pausing), cores):
            return True
        if not may_gain:
            return False
        if best.pausing == current.pausing:
            return best.rate > 1.3 * current.rate + 1
        return best.pausing and self.plan(1.3 * cost.likely, cores).pausing
