"""`/healthz` and `/readyz`, which need no token."""

from fastapi import APIRouter, Request

from fleetprof.api.services import Services
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode

router = APIRouter(tags=["service"])


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The API's event loop answers."""
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(request: Request) -> dict[str, str]:
    """Redis answers too, with data that this version can read."""
    services: Services = request.app.state.services
    try:
        await services.database.check()
    except FleetprofError as error:
        raise FleetprofError(ErrorCode.STORE_UNAVAILABLE, error.detail, error.remedy) from error
    return {"status": "ready"}
