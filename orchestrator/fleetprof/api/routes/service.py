"""`/service`, the switch that turns captures off, and the probes, which need no token."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Request

from fleetprof._version import __version__
from fleetprof.api.routes.context import Admin, Reader
from fleetprof.api.services import Services
from fleetprof.common.errors import FleetprofError
from fleetprof.model.amount_fields import IN_SECONDS, Seconds
from fleetprof.model.codes import ErrorCode
from fleetprof.model.service import CaptureSwitch, ServiceInfo

router = APIRouter(tags=["service"])
probes = APIRouter(tags=["service"])


@router.get("/service")
async def describe_service(ctx: Reader) -> ServiceInfo:
    """The version, the limits, and what the caller's token may do."""
    return ServiceInfo(
        version=__version__,
        captures_enabled=await ctx.services.records.captures_enabled(),
        limits=ctx.services.settings.limits,
        token=ctx.caller.token,
    )


@router.get("/time", include_in_schema=False)
async def time_ago(_: Reader, ago: Annotated[Seconds, Query(le=365 * 86400), IN_SECONDS]) -> datetime:
    """For the web pages, which don't parse durations: the time that long ago, on the service's clock."""
    return datetime.now(UTC) - timedelta(seconds=ago)


@router.put("/captures")
async def switch_captures(ctx: Admin, switch: CaptureSwitch) -> CaptureSwitch:
    """Turns new captures off or on, on every API. Those already accepted run, and results stay readable."""
    if switch.enabled and ctx.services.settings.disable_captures:
        detail = "This API was started with --disable-captures."
        raise FleetprofError(ErrorCode.CAPTURES_DISABLED, detail, "Restart it without that flag.")
    await ctx.services.records.switch_captures(switch.enabled, ctx.caller.name)
    return switch


@probes.get("/healthz")
async def healthz() -> dict[str, str]:
    """Succeeds if the API's event loop is responsive."""
    return {"status": "ok"}


@probes.get("/readyz")
async def readyz(request: Request) -> dict[str, str]:
    """Succeeds if Redis accepts writes, and holds data that this version can read."""
    services: Services = request.app.state.services
    try:
        await services.database.check()
    except FleetprofError as error:
        raise FleetprofError(ErrorCode.STORE_UNAVAILABLE, error.detail, error.remedy) from error
    return {"status": "ready"}
