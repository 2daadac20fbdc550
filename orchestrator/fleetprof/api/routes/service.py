"""`/service`, and the switch that turns captures off."""

from fastapi import APIRouter

from fleetprof._version import __version__
from fleetprof.api.routes.context import Admin, Reader
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.service import CaptureSwitch, ServiceInfo

router = APIRouter(tags=["service"])


@router.get("/service")
async def describe_service(asking: Reader) -> ServiceInfo:
    """The version, the limits, and what the asking token may do."""
    return ServiceInfo(
        version=__version__,
        captures_enabled=await asking.services.records.captures_enabled(),
        limits=asking.services.settings.limits,
        token=asking.caller.token,
    )


@router.put("/captures")
async def switch_captures(asking: Admin, switch: CaptureSwitch) -> CaptureSwitch:
    """Turns new captures off or on, on every API. Those already accepted run, and results stay readable."""
    if switch.enabled and asking.services.settings.disable_captures:
        raise FleetprofError(
            ErrorCode.CAPTURES_DISABLED,
            "This API was started with --disable-captures.",
            "Restart it without.",
        )
    await asking.services.records.switch_captures(switch.enabled, asking.caller.name)
    return switch
