"""Failures. Each is classified once, where it happens, and keeps its code, detail and remedy from there."""

from pydantic import BaseModel

from fleetprof.model.base import Notice

HTTP_STATUS = {
    "invalid_request": 422,
    "unauthorized": 401,
    "forbidden": 403,
    "captures_disabled": 403,
    "not_found": 404,
    "unknown_node": 404,
    "method_not_allowed": 405,
    "not_ready": 409,
    "no_result": 409,
    "idempotency_conflict": 409,
    "node_conflict": 409,
    "unsupported_data": 409,
    "result_evicted": 410,
    "too_large": 413,
    "overloaded": 429,
    "internal_error": 500,
    "agent_unreachable": 502,
    "store_unavailable": 503,
}


class Problem(BaseModel):
    """Why something failed and what to do about it."""

    code: str
    detail: str
    remedy: str = ""

    def as_notice(self) -> Notice:
        return Notice(code=self.code, detail=f"{self.detail} {self.remedy}".rstrip())


class FleetprofError(Exception):
    """The base of every error that fleetprof raises."""

    def __init__(self, code: str, detail: str, remedy: str = "") -> None:
        super().__init__(code, detail, remedy)
        self.code = code
        self.detail = detail
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.code}: {self.detail} {self.remedy}".rstrip()

    @property
    def problem(self) -> Problem:
        return Problem(code=self.code, detail=self.detail, remedy=self.remedy)


class RequestRefused(FleetprofError):
    """The request is wrong, or names something that doesn't exist. Sending it again won't help."""


class AccessDenied(FleetprofError):
    """The token is missing or unknown, or its role doesn't allow this."""


class ServiceUnavailable(FleetprofError):
    """The service couldn't be reached, or couldn't take the request, even after retries."""


class ProfilingFailed(FleetprofError):
    """The capture ended without a result."""


class WaitTimeout(FleetprofError, TimeoutError):
    """The wait ran out. The capture goes on, and can be waited for again."""
