"""Keeps the flight recorder's reader running, and passes on what it reports."""

import asyncio
import logging
from collections.abc import Callable

from fleetprof_workers.probe.samplers.builtin.pool import Reader, ReaderLost, ReaderPool
from fleetprof_workers.probe.samplers.builtin.reader.messages import FlightPlan, FlightReport, FlightRequest

log = logging.getLogger(__name__)

_RESTART_SECONDS = 1.0


class ReaderLink:
    """There is a reader only while the plan has a process. `on_restart` is called when one has been lost."""

    def __init__(self, on_report: Callable[[FlightReport], None], on_restart: Callable[[], None]) -> None:
        self._on_report, self._on_restart = on_report, on_restart
        self._pool = ReaderPool()
        self._plan: FlightPlan | None = None
        self._reader: Reader | None = None
        self._task: asyncio.Task[None] | None = None

    def follow(self, plan: FlightPlan) -> None:
        if plan != self._plan and self._reader:
            self._reader.send(plan)
        self._plan = plan
        if plan["processes"] and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._run())

    def ask(self, serial: int) -> None:
        if self._reader:
            self._reader.send(FlightRequest(report=[serial]))

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        self._pool.close()

    async def _run(self) -> None:
        while (plan := self._plan) and plan["processes"]:
            try:
                async with self._pool.running(plan) as self._reader:
                    self._reader.send(self._plan)
                    while self._plan["processes"]:
                        self._on_report(await self._reader.receive())
            except ReaderLost as error:
                log.warning("the flight recorder's reader %s, and is replaced", error)
                self._reader = None
                self._on_restart()
                await asyncio.sleep(_RESTART_SECONDS)
            finally:
                self._reader = None
