"""When to take the next tick, so that sampling stays within its budgets."""

import random

from fleetprof_workers.probe.samplers.builtin.reader.messages import Counts, SamplingLimits

# A budget may be this many seconds ahead, so that one slow tick doesn't lower the rate.
_BURST_SECONDS = 0.5
_MAX_SLOT_SECONDS = 1.0


class Pacer:
    """Divides time into slots, with one tick at a random moment in each.

    A fixed interval would keep meeting the same phase of periodic work. Each slot's length is set before its
    tick, so weighing a sample by that length favours no stack.
    """

    def __init__(
        self, limits: SamplingLimits, began_at: float, max_slot_seconds: float = _MAX_SLOT_SECONDS
    ) -> None:
        self.limits, self._max_slot_seconds = limits, max_slot_seconds
        self.slot_start, self.slot_seconds = began_at, 1 / limits["rate"]
        self.due_at = began_at
        # Since `count_plan`.
        self.planned_ticks = self._planned_seconds = 0.0
        # Seconds that were spent beyond the budgets. The passing time pays them off.
        self._delay_debt = self._cpu_debt = 0.0

    @property
    def delays_are_over_budget(self) -> bool:
        return self._delay_debt / self.limits["delay_share"] > _BURST_SECONDS + 1 / self.limits["rate"]

    @property
    def is_at_full_rate(self) -> bool:
        return self.slot_seconds == 1 / self.limits["rate"]

    def set_cores(self, cores: float) -> None:
        """A smaller budget shrinks the debt too, or paying it off would make one slot very long."""
        self._cpu_debt *= min(cores / self.limits["cores"], 1.0)
        self.limits["cores"] = cores

    def end_slot(self, now: float) -> float:
        """Returns the slot's length. If the tick came too late for the next slot, this one covers the gap."""
        end = self.slot_start + self.slot_seconds
        if now > end + self.slot_seconds:
            end = now
        return self._end_at(end)

    def end_slots(self, count: int) -> None:
        self._end_at(self.slot_start + count * self.slot_seconds)

    def _end_at(self, end: float) -> float:
        seconds, self.slot_start = end - self.slot_start, end
        self.planned_ticks += seconds / self.slot_seconds
        self._planned_seconds += seconds
        self._delay_debt = max(self._delay_debt - seconds * self.limits["delay_share"], 0)
        self._cpu_debt = max(self._cpu_debt - seconds * self.limits["cores"], 0)
        return seconds

    def count_plan(self, counts: Counts) -> None:
        counts["planned_ticks"], counts["planned_seconds"] = self.planned_ticks, self._planned_seconds
        self.planned_ticks = self._planned_seconds = 0.0

    def charge(self, delay_seconds: float, cpu_seconds: float) -> None:
        self._delay_debt += delay_seconds
        self._cpu_debt += cpu_seconds

    def plan_slot(self) -> None:
        to_earn = self._cpu_debt / self.limits["cores"]
        if not self.limits["prefers_rate"]:
            to_earn = max(to_earn, self._delay_debt / self.limits["delay_share"])
        rest = min(to_earn - _BURST_SECONDS, self._max_slot_seconds)
        self.slot_seconds = max(1 / self.limits["rate"], rest)
        self.due_at = self.slot_start + random.random() * self.slot_seconds
