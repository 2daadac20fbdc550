"""Failures as HTTP replies: RFC 9457 problem JSON."""

import logging
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import Response

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.mistakes import invalid

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_HEADERS: dict[str, dict[str, str]] = {
    ErrorCode.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    ErrorCode.STORE_UNAVAILABLE: {"Retry-After": "1"},
    ErrorCode.OVERLOADED: {"Retry-After": "5"},
}
_STATUSES = {code.value: code.http_status for code in ErrorCode}
_LIST_ROUTES = "/api/v1/openapi.json lists the routes."
_FRAMEWORK_ERRORS = {
    404: (ErrorCode.NOT_FOUND, "There is no such route.", _LIST_ROUTES),
    405: (ErrorCode.METHOD_NOT_ALLOWED, "This route doesn't take that method.", _LIST_ROUTES),
}
_UNREADABLE_BODY = (ErrorCode.INVALID_REQUEST, "The body can't be read as JSON.", "Send one JSON object.")


class ProblemReply(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str
    remedy: str


def classify(error: Exception) -> FleetprofError:
    if isinstance(error, FleetprofError):
        return error
    if isinstance(error, RequestValidationError):
        return invalid(error.errors())
    if isinstance(error, HTTPException):
        return FleetprofError(*_FRAMEWORK_ERRORS.get(error.status_code, _UNREADABLE_BODY))
    log.error("unexpected error in a request", exc_info=error)
    return internal_error()


def internal_error() -> FleetprofError:
    return FleetprofError(ErrorCode.INTERNAL_ERROR, "The API hit an internal error.")


def status_of(error: FleetprofError, default: int = 500) -> int:
    """`default` is for a code without a status, such as one from a later version."""
    return _STATUSES.get(error.code) or default


def headers_of(error: FleetprofError) -> dict[str, str]:
    return _HEADERS.get(error.code, {})


def problem_response(error: Exception) -> Response:
    failure = classify(error)
    status = status_of(failure)
    body = ProblemReply(title=HTTPStatus(status).phrase, status=status, **vars(failure.problem))
    extra = error.headers if isinstance(error, HTTPException) else None
    return Response(body.model_dump_json(), status, {**headers_of(failure), **(extra or {})}, MEDIA_TYPE)
