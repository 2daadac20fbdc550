"""The budgets of sampling: the node's CPU, and the time for which dumps may pause each process."""

import asyncio
import time

AUTO_RATE = 100
# The most of a target's time that a request for pauses takes, unless it also gives a rate.
PAUSE_SHARE = 0.05
# How long dumps may pause a process at once, before `PAUSE_SHARE` limits them.
DUMP_BURST_SECONDS = 0.05


class NodeBudget:
    """Max-min fair shares: what one holder doesn't need is divided among the others."""

    def __init__(self, cores: float) -> None:
        self._cores = cores
        self._demands: dict[object, float] = {}

    def claim(self, holder: object, demand: float) -> float:
        """Records the cores that `holder` wants, and returns the most that it may use."""
        self._demands[holder] = demand
        left = self._cores
        others = sorted(wanted for other, wanted in self._demands.items() if other is not holder)
        for served, wanted in enumerate(others):
            even_share = left / (len(others) - served + 1)
            if wanted > even_share:
                return even_share
            left -= wanted
        return left

    def release(self, holder: object) -> None:
        self._demands.pop(holder, None)


class DumpBudget:
    """A token bucket of pause time for one process. Its dumps hold `lock`, so that each sees what is left."""

    def __init__(self, share: float) -> None:
        self._share, self._full_at = share, 0.0
        self.lock = asyncio.Lock()

    @property
    def seconds_to_refill(self) -> float:
        return max(self._full_at - time.monotonic(), 0.0)

    @property
    def seconds_left(self) -> float:
        return DUMP_BURST_SECONDS - self.seconds_to_refill * self._share

    def charge(self, paused_seconds: float) -> None:
        self._full_at = max(self._full_at, time.monotonic()) + paused_seconds / self._share
