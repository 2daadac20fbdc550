"""The API's control loop. One API at a time sees to timeouts, retention, half-made batches and rules."""

import asyncio
import logging

from fleetprof.api.lag_watcher import watch_self
from fleetprof.api.services import Services
from fleetprof.common.errors import FleetprofError

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 0.5
# Each step is atomic and conditional, so two APIs that overlap for a moment do no harm.
_LEASE_SECONDS = 5.0


async def run_upkeep(services: Services) -> None:
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(services.monitor.readings.probe_event_loop())
            tasks.create_task(services.rule_engine.run())
            tasks.create_task(watch_self(services.settings))
            tasks.create_task(_keep_turning(services))
    finally:
        await services.monitor.withdraw()


async def _keep_turning(services: Services) -> None:
    readings = services.monitor.readings
    trouble = None
    while True:
        try:
            with readings.loop():
                await _turn(services)
        except FleetprofError as error:
            services.rule_engine.lose_turn()
            if error.detail != trouble:
                log.warning("%s %s Will keep trying.", error.detail, error.remedy)
            trouble = error.detail
        except Exception:
            log.exception("the upkeep hit an error of its own")
        else:
            if trouble:
                log.info("Redis is back")
            trouble = None
        await readings.sleep(_PERIOD_SECONDS)


async def _turn(services: Services) -> None:
    phase = services.monitor.readings.phase
    with phase("check"):
        await services.database.check()
        is_ours = await services.records.hold_upkeep_lease(services.monitor.id, _LEASE_SECONDS)
    with phase("readings"):
        await services.monitor.take_readings()
    if is_ours:
        services.rule_engine.take_turn()
        with phase("upkeep"):
            await services.records.upkeep()
        with phase("batches"):
            await services.resolver.take_over()
    else:
        services.rule_engine.lose_turn()
    services.agents.close_idle()
