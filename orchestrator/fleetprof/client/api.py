"""One call to the API as a flow: encoding it, classifying its failures, and retrying."""

import math
import random
import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

import httpx

from fleetprof.client.config import Address
from fleetprof.client.errors import invalid_request
from fleetprof.client.proxies import Proxy, proxy_for
from fleetprof.common import tls
from fleetprof.common.errors import AccessDenied, FleetprofError, RequestRefused, ServiceUnavailable
from fleetprof.common.text import well_formed
from fleetprof.model.codes import ErrorCode

Value = TypeVar("Value")

# An address that has never answered is more likely wrong than restarting.
_FIRST_CONTACT_SECONDS = 2.0
_RETRYABLE_STATUSES = (502, 503, 504)


@dataclass
class Send:
    method: str
    path: str
    timeout: float
    body: object = None
    params: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Sleep:
    seconds: float


@dataclass
class Write:
    path: str
    content: bytes


Step: TypeAlias = Send | Sleep | Write
Flow: TypeAlias = Generator[Step, Any, Value]


class Failure(NamedTuple):
    """Why one attempt at a call failed."""

    error: FleetprofError
    # A short form of the error, for a log line that already names the URL.
    reason: str
    retryable: bool
    reply: httpx.Response | None = None
    may_have_arrived: bool = True


@dataclass
class Api:
    address: Address
    timeout: float
    retry_for: float
    on_retry: Callable[[FleetprofError], None] = lambda _: None
    has_answered: bool = field(default=False, init=False)
    proxy: Proxy | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.proxy = proxy_for(httpx.URL(self.address.url))

    @property
    def _route(self) -> str:
        return f" through the proxy in {self.proxy.variable}" if self.proxy else ""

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
        idempotent: bool = True,
    ) -> Flow[httpx.Response]:
        """`extra_seconds` extends the timeout, for a long poll or a render. Retries stop at `deadline`."""
        query = {name: value for name, value in (params or {}).items() if value not in (None, [])}
        _check_encodable(query)
        failing_since, backoff, may_have_arrived = None, 0.05, False
        while True:
            timeout = min(self.timeout + extra_seconds, max(deadline - time.monotonic(), 0) + 2)
            outcome = yield from self.attempt(Send(method, path, timeout, body, query, headers or {}))
            if not isinstance(outcome, Failure):
                return outcome
            if method == "DELETE" and may_have_arrived and outcome.reply and outcome.reply.status_code == 404:
                # An earlier attempt may have deleted it.
                return outcome.reply
            may_have_arrived |= outcome.may_have_arrived
            now = time.monotonic()
            failing_since = failing_since or now
            retry_for = self.retry_for if self.has_answered else min(self.retry_for, _FIRST_CONTACT_SECONDS)
            left = min(failing_since + retry_for, deadline) - now
            if not outcome.retryable or left <= 0 or (may_have_arrived and not idempotent):
                raise outcome.error
            self.on_retry(outcome.error)
            yield Sleep(min(backoff * random.uniform(0.5, 1), left))
            backoff = min(backoff * 2, 1.0)

    def json(self, method: str, path: str, *arguments: Any, **options: Any) -> Flow[Any]:
        reply = yield from self.call(method, path, *arguments, **options)
        try:
            return reply.json()
        except ValueError:
            raise self._unexpected_reply(reply).error from None

    def attempt(self, request: Send) -> Flow[httpx.Response | Failure]:
        """Sends the request once, without retries."""
        reply = yield request
        if not isinstance(reply, httpx.Response):
            return self._no_reply(reply)
        self.has_answered = True
        return reply if reply.is_success else self._error_reply(reply)

    def _error_reply(self, reply: httpx.Response) -> Failure:
        try:
            body = reply.json()
            problem = (str(body["code"]), str(body["detail"]), str(body.get("remedy", "")))
        except (ValueError, KeyError, TypeError):
            return self._unexpected_reply(reply)
        status = reply.status_code
        other = ServiceUnavailable if status == 429 or reply.is_server_error else RequestRefused
        error = (AccessDenied if status in (401, 403) else other)(*problem)
        return Failure(error, str(error), status in _RETRYABLE_STATUSES, reply)

    def _unexpected_reply(self, reply: httpx.Response) -> Failure:
        answered = f"answered HTTP {reply.status_code}{self._route}, and not as a fleetprof API would"
        error = _unreachable(
            f"{self.address.url} {answered}.", "Check the URL, and any proxy in front of it."
        )
        return Failure(error, f"it {answered}", reply.status_code in _RETRYABLE_STATUSES, reply)

    def _no_reply(self, cause: Exception) -> Failure:
        url, remedy = self.address.url, self.address.remedy
        if misconfigured := tls.explain(cause, url, self.address.ca_setting):
            return Failure(_unreachable(*misconfigured), " ".join(misconfigured), retryable=False)
        timed_out = isinstance(cause, httpx.TimeoutException)
        reason = "it didn't answer in time" if timed_out else str(cause) or "no reply"
        # A server that expects TLS closes the connection when it gets plain HTTP.
        closed = isinstance(cause, httpx.RemoteProtocolError | httpx.ReadError)
        if closed and not self.has_answered and url.startswith("http:"):
            remedy += " If it serves TLS, use https://."
        if self.proxy:
            remedy += f" To bypass the proxy, add {httpx.URL(url).host} to NO_PROXY."
        error = _unreachable(
            f"The service at {url} can't be reached{self._route}: {reason.rstrip('.')}.", remedy
        )
        connected = not isinstance(cause, httpx.ConnectError)
        reason += f" (with {self.proxy.variable})" if self.proxy else ""
        return Failure(error, reason, retryable=True, may_have_arrived=connected)


def _unreachable(detail: str, remedy: str) -> ServiceUnavailable:
    return ServiceUnavailable(ErrorCode.SERVICE_UNREACHABLE, detail, remedy)


def _check_encodable(query: dict[str, Any]) -> None:
    """Python carries an argument's undecodable bytes as lone surrogates, which no URL can hold."""
    for name, value in query.items():
        for text in map(str, value if isinstance(value, list) else [value]):
            if well_formed(text) != text:
                raise invalid_request(f"`{name}` is not valid Unicode.", "Give it as UTF-8.")
