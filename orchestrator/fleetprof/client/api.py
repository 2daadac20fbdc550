"""One call to the API, with its retries. No I/O happens here: a session takes the steps of a flow."""

import json
import math
import random
import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import httpx

from fleetprof.common import tls
from fleetprof.common.errors import AccessDenied, FleetprofError, RequestRefused, ServiceUnavailable
from fleetprof.common.text import well_formed
from fleetprof.model.codes import ErrorCode

Value = TypeVar("Value")

PREFIX = "/api/v1"
# An address that has never answered is more likely wrong than restarting.
_FIRST_CONTACT_SECONDS = 2.0
_PASSING_STATUSES = (502, 503, 504)


@dataclass
class Send:
    method: str
    path: str
    params: dict[str, Any]
    content: bytes | None
    headers: dict[str, str]
    timeout: float


@dataclass
class Sleep:
    seconds: float


@dataclass
class Write:
    path: str
    content: bytes


Step: TypeAlias = Send | Sleep | Write
Flow: TypeAlias = Generator[Step, Any, Value]


@dataclass
class Api:
    url: str
    timeout: float
    retry_for: float
    # For when it can't be reached.
    remedy: str
    on_retry: Callable[[FleetprofError], None] = lambda _: None
    has_answered: bool = field(default=False, init=False)

    def call(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any] | None = None,
        body: object = None,
        *,
        headers: dict[str, str] | None = None,
        extra_seconds: float = 0.0,
        deadline: float = math.inf,
        repeatable: bool = True,
    ) -> Flow[httpx.Response]:
        """`extra_seconds` is how long the API may rightly take. Retries end at `deadline` at the latest."""
        query = {name: value for name, value in (params or {}).items() if value not in (None, [])}
        _check_encodable(query)
        content = None if body is None else _encode(body)
        sent = {**({"Content-Type": "application/json"} if content else {}), **(headers or {})}
        failing_since, pause, may_have_arrived = None, 0.05, False
        while True:
            timeout = min(self.timeout + extra_seconds, max(deadline - time.monotonic(), 0) + 2)
            reply = yield Send(method, PREFIX + path, query, content, sent, timeout)
            if isinstance(reply, httpx.Response):
                self.has_answered = True
                # An earlier try may have deleted it.
                if reply.is_success or (method == "DELETE" and reply.status_code == 404 and may_have_arrived):
                    return reply
                error, passing = self._refusal(reply), reply.status_code in _PASSING_STATUSES
            else:
                error, passing = self._unreachable(reply)
            may_have_arrived |= not isinstance(reply, httpx.ConnectError)
            now = time.monotonic()
            failing_since = failing_since or now
            patience = self.retry_for if self.has_answered else min(self.retry_for, _FIRST_CONTACT_SECONDS)
            left = min(failing_since + patience, deadline) - now
            if not passing or left <= 0 or (may_have_arrived and not repeatable):
                raise error
            self.on_retry(error)
            yield Sleep(min(pause * random.uniform(0.5, 1), left))
            pause = min(pause * 2, 1.0)

    def json(self, method: str, path: str, *arguments: Any, **options: Any) -> Flow[Any]:
        reply = yield from self.call(method, path, *arguments, **options)
        try:
            return reply.json()
        except ValueError:
            raise self._stranger(reply) from None

    def _refusal(self, reply: httpx.Response) -> FleetprofError:
        try:
            body = reply.json()
            problem = (str(body["code"]), str(body["detail"]), str(body.get("remedy", "")))
        except (ValueError, KeyError, TypeError):
            return self._stranger(reply)
        if reply.status_code in (401, 403):
            return AccessDenied(*problem)
        return (ServiceUnavailable if reply.status_code == 429 or reply.is_server_error else RequestRefused)(
            *problem
        )

    def _stranger(self, reply: httpx.Response) -> FleetprofError:
        detail = f"{self.url} answered HTTP {reply.status_code}, and not as a fleetprof API would."
        return ServiceUnavailable(
            ErrorCode.SERVICE_UNREACHABLE, detail, "Check the URL, and any proxy in front of it."
        )

    def _unreachable(self, error: Exception) -> tuple[FleetprofError, bool]:
        """The error, and whether it may pass."""
        if trouble := tls.explain(error, self.url, "FLEETPROF_CA_FILE"):
            return ServiceUnavailable(ErrorCode.SERVICE_UNREACHABLE, *trouble), False
        reason = (
            "it didn't answer in time"
            if isinstance(error, httpx.TimeoutException)
            else str(error) or "no reply"
        )
        detail = f"The service at {self.url} can't be reached: {reason.rstrip('.')}."
        # This is how a server that expects TLS answers plain HTTP.
        hung_up = isinstance(error, httpx.RemoteProtocolError | httpx.ReadError) and not self.has_answered
        hint = " If it serves TLS, use https://." if hung_up and self.url.startswith("http:") else ""
        return ServiceUnavailable(ErrorCode.SERVICE_UNREACHABLE, detail, self.remedy + hint), True


def _encode(body: object) -> bytes:
    try:
        return json.dumps(body, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        detail = f"The request can't be written as JSON: {error}."
        raise RequestRefused(
            ErrorCode.INVALID_REQUEST, detail, "Use text, finite numbers, lists and mappings."
        ) from error


def _check_encodable(query: dict[str, Any]) -> None:
    """Python carries an argument's undecodable bytes as lone surrogates, which no URL can hold."""
    for name, value in query.items():
        for text in map(str, value if isinstance(value, list) else [value]):
            if well_formed(text) != text:
                raise RequestRefused(
                    ErrorCode.INVALID_REQUEST, f"`{name}` is not valid Unicode.", "Give it as UTF-8."
                )
