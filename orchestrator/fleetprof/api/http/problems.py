"""Failures as HTTP replies: RFC 9457 problem JSON."""

import difflib
import logging
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import Response

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import printable, shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.requests import BatchRequest, ProfileRequest, Selector

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_KNOWN_FIELDS = sorted({*ProfileRequest.model_fields, *BatchRequest.model_fields})
_MISTAKES_SHOWN = 5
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


def invalid(errors: Sequence[Any]) -> FleetprofError:
    mistakes = [_describe(error) for error in errors[:_MISTAKES_SHOWN]]
    if len(errors) > len(mistakes):
        mistakes.append(f"and {len(errors) - len(mistakes):,} more")
    return FleetprofError(
        ErrorCode.INVALID_REQUEST,
        "; ".join(mistakes) + ".",
        "Correct the request. /api/v1/openapi.json describes every field.",
    )


def _describe(error: Any) -> str:
    source, *path = error["loc"] or ["body"]
    if source not in ("body", "query", "path", "header"):
        path.insert(0, source)
    if error["type"] == "json_invalid":
        return f"The body is not JSON: {error['ctx']['error']}, at character {path[0] if path else 0}"
    if not path and error["type"] != "value_error":
        return "The body should be one JSON object"
    name = shorten(printable(".".join(map(str, path))), 100)
    if error["type"] == "extra_forbidden":
        hint = _hint(path) if source == "body" else ""
        return f"`{name}` is not a known {'parameter' if source == 'query' else 'field'}{hint}"
    message = printable(error["msg"].removeprefix("Value error, ").removeprefix("Input "))
    return f"`{name}`: {message}" if name else message


def _hint(path: list[object]) -> str:
    name = str(path[-1])[:100]
    if len(path) == 1 and name in Selector.model_fields:
        return " (it goes inside a batch's `selector`)"
    near = difflib.get_close_matches(
        name, Selector.model_fields if path[0] == "selector" else _KNOWN_FIELDS, 1
    )
    return f" (did you mean `{near[0]}`?)" if near and near[0] != name else ""


def status_of(error: FleetprofError, default: int = 500) -> int:
    """`default` is for a code without a status, such as one from a later version."""
    return _STATUSES.get(error.code) or default


def headers_of(error: FleetprofError) -> dict[str, str]:
    return _HEADERS.get(error.code, {})


def problem_response(error: Exception) -> Response:
    failure = classify(error)
    status = status_of(failure)
    body = ProblemReply(title=HTTPStatus(status).phrase, status=status, **failure.problem.model_dump())
    extra = error.headers if isinstance(error, HTTPException) else None
    return Response(body.model_dump_json(), status, {**headers_of(failure), **(extra or {})}, MEDIA_TYPE)
