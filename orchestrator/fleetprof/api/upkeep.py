"""The loop that one API at a time runs: timeouts, retention, and batches that another API left half made."""

import asyncio
import logging
import uuid

from fleetprof.api.services import Services
from fleetprof.errors import FleetprofError

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 0.5
# Each step is atomic and conditional, so two APIs that overlap for a moment do no harm.
_LEASE_SECONDS = 5.0


async def run_upkeep(services: Services) -> None:
    holder = uuid.uuid4().hex
    trouble = None
    while True:
        try:
            await services.database.check()
            if await services.records.hold_upkeep_lease(holder, _LEASE_SECONDS):
                await services.records.upkeep()
                await services.resolver.take_over()
            services.agents.close_idle()
        except FleetprofError as error:
            if error.detail != trouble:
                log.warning("%s Will keep trying.", error.detail)
            trouble = error.detail
        except Exception:
            log.exception("the upkeep hit an error of its own")
        else:
            if trouble:
                log.info("Redis is back")
            trouble = None
        await asyncio.sleep(_PERIOD_SECONDS)
