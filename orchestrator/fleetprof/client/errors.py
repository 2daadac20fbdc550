"""The error for a mistake that the client or the CLI finds by itself."""

from fleetprof.common.errors import RequestRefused
from fleetprof.model.codes import ErrorCode


def invalid_request(detail: str, remedy: str = "") -> RequestRefused:
    return RequestRefused(ErrorCode.INVALID_REQUEST, detail, remedy)
