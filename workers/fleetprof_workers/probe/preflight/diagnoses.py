"""The lines of `fleetprof doctor`."""

from fleetprof.common.errors import FleetprofError
from fleetprof.model.probe import Check


def passed(name: str, detail: str) -> Check:
    return Check(name=name, status="ok", detail=detail)


def failed(name: str, error: FleetprofError) -> Check:
    return Check(name=name, status="failed", code=error.code, detail=error.detail, remedy=error.remedy)
