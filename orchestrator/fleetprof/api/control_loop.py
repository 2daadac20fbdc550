"""The API's control loop. One API, the leader, handles timeouts, retention, unresolved batches and rules."""

import asyncio
import logging

from fleetprof.api.lag_watcher import watch_own_lag
from fleetprof.api.services import Services
from fleetprof.common.errors import FleetprofError

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 0.5
# Each step is atomic and conditional, so it is safe if two APIs briefly both lead.
_LEASE_SECONDS = 5.0


async def run_background_tasks(services: Services) -> None:
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(services.monitor.readings.probe_event_loop())
            tasks.create_task(services.rule_engine.run())
            tasks.create_task(services.notifier.run())
            tasks.create_task(services.long_polls.listen())
            tasks.create_task(watch_own_lag(services.settings))
            tasks.create_task(_loop(services))
    finally:
        await services.monitor.withdraw()


async def _loop(services: Services) -> None:
    readings = services.monitor.readings
    last_error = None
    while True:
        try:
            with readings.loop():
                await _iterate(services)
        except FleetprofError as error:
            services.rule_engine.set_leader(False)
            if error.detail != last_error:
                log.warning("%s %s Will keep trying.", error.detail, error.remedy)
            last_error = error.detail
        except Exception:
            log.exception("unexpected error in the control loop")
        else:
            if last_error:
                log.info("Redis is back")
            last_error = None
        await readings.sleep(_PERIOD_SECONDS)


async def _iterate(services: Services) -> None:
    phase = services.monitor.readings.phase
    with phase("check"):
        await services.database.check()
        is_leader = await services.records.hold_leader_lease(services.monitor.id, _LEASE_SECONDS)
    with phase("readings"):
        await services.monitor.take_readings()
    services.rule_engine.set_leader(is_leader)
    if is_leader:
        with phase("upkeep"):
            await services.records.sweep()
        with phase("batches"):
            await services.resolver.take_over()
    services.agents.close_idle()
