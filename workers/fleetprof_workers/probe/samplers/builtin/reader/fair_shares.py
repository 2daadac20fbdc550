"""Shares the flight recorder's budgets among its processes, so that a costly one slows only itself."""

import math
from collections.abc import Iterable

# What a process may have spent ahead: enough CPU time for a report, and this many seconds' worth of delays.
_CPU_BURST_SECONDS, _DELAY_BURST_SECONDS = 0.005, 0.5
_MAX_DELAY_DEBT_SECONDS = 2.0
_RATE_SECONDS = 3.0


class RateMeter:
    """Ticks a second, over about the last few seconds."""

    def __init__(self, rate: float, now: float) -> None:
        self._rate, self._at, self.ticks = rate, now, 0

    def read(self, now: float) -> float:
        if (elapsed := now - self._at) > 0:
            self._rate += (self.ticks / elapsed - self._rate) * -math.expm1(-elapsed / _RATE_SECONDS)
            self._at, self.ticks = now, 0
        return self._rate


class Share:
    """One process's part of the budgets. `rate` is the most ticks a second that it gets."""

    def __init__(self, rate: int, now: float) -> None:
        self.rate, self.meter = rate, RateMeter(rate, now)
        self.cpu_debt = 0.0
        # Its last skipped tick would have delayed it too much. A larger budget for the node wouldn't help.
        self.is_spared = False
        self._ticks_earned, self._resumes_at = 1.0, now

    def allows_tick(self, now: float, reader_rate: int) -> bool:
        """Call it once for each of the reader's ticks."""
        self._ticks_earned = min(self._ticks_earned, 1.0) + self.rate / reader_rate
        if self._ticks_earned < 1 or self.cpu_debt > _CPU_BURST_SECONDS:
            self.is_spared = False
            return False
        if now < self._resumes_at:
            self.is_spared = True
            return False
        self._ticks_earned -= 1
        return True

    def charge_delay(self, seconds: float, delay_share: float, now: float) -> None:
        """It gets no tick until it has run for long enough to earn this delay."""
        to_earn = min(seconds / delay_share, _MAX_DELAY_DEBT_SECONDS)
        self._resumes_at = max(self._resumes_at, now - _DELAY_BURST_SECONDS) + to_earn


def repay(shares: Iterable[Share], cpu_seconds: float) -> None:
    """Max-min fair: what one process doesn't need is divided among the others."""
    debtors = sorted((share for share in shares if share.cpu_debt), key=lambda share: share.cpu_debt)
    for served, share in enumerate(debtors):
        paid = min(share.cpu_debt, cpu_seconds / (len(debtors) - served))
        share.cpu_debt -= paid
        cpu_seconds -= paid
