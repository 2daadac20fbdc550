"""The thread that watches a loop's timer, and reports a stall while it lasts."""

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from typing import TypeAlias

from fleetprof.lag.loop_timer import LoopTimer
from fleetprof.lag.options import LagOptions
from fleetprof.lag.stalls import LoopStall, examine, missed_stall

log = logging.getLogger("fleetprof.lag")

# It runs in a thread of its own, and sets the event once the capture has been submitted.
Report: TypeAlias = Callable[[LoopStall, threading.Event], None]

# A stall is seen for certain once it lasts `on_lag` and one period. Shorter periods cost too much CPU.
_SHORTEST_PERIOD_SECONDS = 0.05
_LONGEST_WAIT_SECONDS = 5.0
# How long the application's exit waits, without blocking its loop, for a request that is in flight.
_EXIT_WAIT_SECONDS = 1.0


class Watcher:
    def __init__(self, options: LagOptions, report: Report) -> None:
        self._options, self._report = options, report
        self._pid = 0

    async def __aenter__(self) -> None:
        on_lag = self._options.on_lag
        self._timer = LoopTimer(max(on_lag / 4, _SHORTEST_PERIOD_SECONDS), on_lag, self._start_thread)
        # Lets the first tick come, so that a stall in the application's very next line is seen.
        try:
            await asyncio.sleep(0)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._timer.stop()
        if self._pid != os.getpid():
            return
        self._stop.set()
        deadline = time.monotonic() + _EXIT_WAIT_SECONDS
        while (self._thread.is_alive() or not self._submitted.is_set()) and time.monotonic() < deadline:
            await asyncio.sleep(0.005)

    def _start_thread(self) -> None:
        """Runs on every tick, since a fork loses the thread. A child that never runs the loop gets none."""
        if self._pid == os.getpid():
            return
        self._pid = os.getpid()
        # New events, since a fork may have copied the old ones while their locks were held.
        self._stop, self._submitted = threading.Event(), threading.Event()
        self._submitted.set()
        self._thread = _start("fleetprof-lag", self._watch)

    def _watch(self) -> None:
        options, timer = self._options, self._timer
        # Ticks that were due up to this time are ignored: they have been reported, or fell in a cooldown.
        handled = timer.late_tick.due if timer.late_tick else -math.inf
        cooldown_ends = -math.inf
        while not timer.loop.is_closed():
            due, late_tick, now = timer.due, timer.late_tick, time.monotonic()
            if late_tick and late_tick.due > handled:
                stall = missed_stall(late_tick.seconds, options.on_lag)
            elif due == math.inf:
                return
            elif due <= handled or now < due + options.on_lag:
                wait = options.on_lag if due <= handled else due + options.on_lag - now
                self._stop.wait(min(wait, _LONGEST_WAIT_SECONDS))
                continue
            elif not timer.loop.is_running():
                handled = due
                continue
            else:
                stall = examine(timer, due, options.on_lag, now - max(due + options.on_lag, cooldown_ends))
            self._submitted = threading.Event()
            _start("fleetprof-lag-report", self._send, stall, self._submitted)
            cooldown = min(options.duration + options.cooldown, threading.TIMEOUT_MAX)
            cooldown_ends = time.monotonic() + cooldown
            if self._stop.wait(cooldown):
                return
            # A stall that is still going on is reported again, but not one that ended during the cooldown.
            handled = timer.late_tick.due if timer.late_tick else handled

    def _send(self, stall: LoopStall, submitted: threading.Event) -> None:
        try:
            self._report(stall, submitted)
        except Exception:
            log.exception("fleetprof's lag watcher had an internal error")
        finally:
            submitted.set()


def _start(name: str, target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        log.warning("fleetprof's lag watcher can't start a thread: %s", error)
    return thread
