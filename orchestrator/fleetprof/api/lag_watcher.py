"""Profiles the API when its own event loop lags. It submits directly, since that loop serves HTTP."""

import asyncio
import logging
import threading
from functools import partial

from fleetprof.api.auth.callers import Caller
from fleetprof.api.services import Services
from fleetprof.api.settings import ApiSettings
from fleetprof.common.errors import FleetprofError
from fleetprof.lag.capturer import capture_request, describe_stall
from fleetprof.lag.options import LagOptions
from fleetprof.lag.stalls import LoopStall
from fleetprof.lag.watcher import Watcher
from fleetprof.model.requests import ProfileRequest
from fleetprof.model.tokens import TokenInfo

log = logging.getLogger(__name__)

_CALLER = Caller(TokenInfo(name="api:lag", role="profile"))


async def watch_own_lag(settings: ApiSettings) -> None:
    if settings.watch_lag:
        options = LagOptions(settings.watch_lag, duration=min(LagOptions.duration, settings.max_duration))
        async with Watcher(options, partial(_report, settings, options)):
            await asyncio.Event().wait()


def _report(settings: ApiSettings, options: LagOptions, stall: LoopStall, _: threading.Event) -> None:
    try:
        id = asyncio.run(_submit(settings, ProfileRequest(kind="wall", **capture_request(stall, options))))
    except FleetprofError as error:
        log.warning("%s No profile was taken: %s", describe_stall(stall), error)
    else:
        log.warning("%s", describe_stall(stall), extra={"profiling_id": id})


async def _submit(settings: ApiSettings, request: ProfileRequest) -> str:
    # Connections belong to one loop, so this thread needs its own.
    services = Services(settings)
    try:
        return (await services.submitter.profile(_CALLER, request)).id
    finally:
        await services.close()
