"""The thread that watches a loop's pulse, and reports a stall while it lasts."""

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from typing import TypeAlias

from fleetprof.lag.loop_timer import Pulse
from fleetprof.lag.options import LagOptions
from fleetprof.lag.stalls import Stall, examine, missed

log = logging.getLogger("fleetprof.lag")

# It runs in a thread of its own, and sets the event once the capture has been asked for.
Report: TypeAlias = Callable[[Stall, threading.Event], None]

# A stall is seen for certain once it lasts `on_lag` and one period. Shorter periods cost too much CPU.
_SHORTEST_PERIOD_SECONDS = 0.05
_LONGEST_WAIT_SECONDS = 5.0
# How long the application's exit waits, without blocking its loop, for a request that is on its way.
_PARTING_SECONDS = 1.0


class Watcher:
    def __init__(self, options: LagOptions, report: Report) -> None:
        self._options, self._report = options, report
        self._pid = 0

    async def __aenter__(self) -> None:
        on_lag = self._options.on_lag
        self._pulse = Pulse(max(on_lag / 4, _SHORTEST_PERIOD_SECONDS), on_lag, self._start_thread)
        # Lets the first beat come, so that a stall in the application's very next line is seen.
        try:
            await asyncio.sleep(0)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._pulse.stop()
        if self._pid != os.getpid():
            return
        self._stop.set()
        deadline = time.monotonic() + _PARTING_SECONDS
        while (self._thread.is_alive() or not self._asked.is_set()) and time.monotonic() < deadline:
            await asyncio.sleep(0.005)

    def _start_thread(self) -> None:
        """On every beat, since a fork loses the thread. A child that never runs this loop gets none."""
        if self._pid == os.getpid():
            return
        self._pid = os.getpid()
        # New ones, since a fork may have copied the old ones locked.
        self._stop, self._asked = threading.Event(), threading.Event()
        self._asked.set()
        self._thread = threading.Thread(target=self._watch, name="fleetprof-lag", daemon=True)
        _start(self._thread)

    def _watch(self) -> None:
        options, pulse = self._options, self._pulse
        # Beats that were due before this have been dealt with, or fell into a rest.
        settled = pulse.lapse.due if pulse.lapse else -math.inf
        rest_ends = -math.inf
        while not pulse.loop.is_closed():
            due, lapse, now = pulse.due, pulse.lapse, time.monotonic()
            if lapse and lapse.due > settled:
                stall = missed(lapse.seconds, options.on_lag)
            elif due == math.inf:
                return
            elif due <= settled or now < due + options.on_lag:
                wait = options.on_lag if due <= settled else due + options.on_lag - now
                self._stop.wait(min(wait, _LONGEST_WAIT_SECONDS))
                continue
            elif not pulse.loop.is_running():
                settled = due
                continue
            else:
                stall = examine(pulse, due, options.on_lag, now - max(due + options.on_lag, rest_ends))
            self._asked = threading.Event()
            _start(
                threading.Thread(
                    target=self._send, args=(stall, self._asked), name="fleetprof-lag-report", daemon=True
                )
            )
            rest = min(options.duration + options.cooldown, threading.TIMEOUT_MAX)
            rest_ends = time.monotonic() + rest
            if self._stop.wait(rest):
                return
            # A stall that is still going on is reported again, but not one that ended during the rest.
            settled = pulse.lapse.due if pulse.lapse else settled

    def _send(self, stall: Stall, asked: threading.Event) -> None:
        try:
            self._report(stall, asked)
        except Exception:
            log.exception("fleetprof's lag watcher hit an error of its own")
        finally:
            asked.set()


def _start(thread: threading.Thread) -> None:
    try:
        thread.start()
    except RuntimeError as error:
        log.warning("fleetprof's lag watcher can't start a thread: %s", error)
