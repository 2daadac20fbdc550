"""The sessions, blocking and async, that hold the connections and perform the steps of flows."""

import asyncio
import json
import ssl
import time
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import httpx

from fleetprof._version import __version__
from fleetprof.client.api import Api, Flow, Send, Sleep, Step, Write
from fleetprof.client.config import Address
from fleetprof.client.errors import invalid_request
from fleetprof.client.proxies import SocksHandshake
from fleetprof.client.saving import write_file

Value = TypeVar("Value")
Owner = TypeVar("Owner")
Arguments = ParamSpec("Arguments")

TIMEOUT_SECONDS = 30.0
RETRY_SECONDS = 30.0
_CONNECT_SECONDS = 5.0


def _http_options(api: Api) -> dict[str, Any]:
    address, url = api.address, httpx.URL(api.address.url)
    headers = {"User-Agent": f"fleetprof/{__version__}"}
    if address.token:
        headers["Authorization"] = f"Bearer {address.token}"
    try:
        # Loading the trusted certificates is slow, and plain HTTP has no use for them.
        verify = ssl.create_default_context(cafile=address.ca_file) if url.scheme == "https" else False
    except OSError as error:
        detail = f"{address.ca_file} can't be read as PEM certificates: {error}."
        raise invalid_request(detail, f"Correct {address.ca_setting}.") from error
    return {
        "base_url": url,
        "headers": headers,
        "verify": verify,
        "trust_env": False,
        "proxy": api.proxy and api.proxy.server,
        # Each long poll holds a connection.
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20),
    }


def _build_request(http: httpx.Client | httpx.AsyncClient, step: Send) -> httpx.Request:
    if http.is_closed:
        remedy = "Use its jobs inside its `with` block, or `get` them from another client."
        raise invalid_request("This client has been closed.", remedy)
    try:
        content = None if step.body is None else json.dumps(step.body, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        detail = f"The request can't be written as JSON: {error}."
        raise invalid_request(detail, "Use text, finite numbers, lists and mappings.") from error
    return http.build_request(
        step.method,
        # As one string, since httpx would parse it again for the base URL and for the query.
        f"{http.base_url}".rstrip("/")
        + f"/api/v1{step.path}?{httpx.QueryParams(step.params)}".removesuffix("?"),
        content=content,
        headers={"Content-Type": "application/json", **step.headers} if content else step.headers,
        timeout=httpx.Timeout(step.timeout, connect=min(step.timeout, _CONNECT_SECONDS)),
    )


class Session:
    def __init__(self, address: Address, timeout: float, retry_for: float) -> None:
        self.api = Api(address, timeout, retry_for)
        self._http = httpx.Client(**_http_options(self.api))

    def run(self, flow: Flow[Value]) -> Value:
        outcome = None
        while True:
            try:
                step = flow.send(outcome)
            except StopIteration as done:
                return cast(Value, done.value)
            outcome = self._perform(step)

    def _perform(self, step: Step) -> Any:
        if isinstance(step, Sleep):
            return time.sleep(step.seconds)
        if isinstance(step, Write):
            return write_file(step.path, step.content)
        request = _build_request(self._http, step)
        if self.api.proxy and self.api.proxy.is_socks:
            request.extensions["trace"] = SocksHandshake(_CONNECT_SECONDS).trace
        try:
            return self._http.send(request)
        except httpx.RequestError as error:
            return error

    def close(self) -> None:
        self._http.close()


class AsyncSession:
    def __init__(self, address: Address, timeout: float, retry_for: float) -> None:
        self.api = Api(address, timeout, retry_for)
        self._http = httpx.AsyncClient(**_http_options(self.api))

    async def run(self, flow: Flow[Value]) -> Value:
        outcome = None
        while True:
            try:
                step = flow.send(outcome)
            except StopIteration as done:
                return cast(Value, done.value)
            outcome = await self._perform(step)

    async def _perform(self, step: Step) -> Any:
        if isinstance(step, Sleep):
            return await asyncio.sleep(step.seconds)
        if isinstance(step, Write):
            return await asyncio.to_thread(write_file, step.path, step.content)
        request = _build_request(self._http, step)
        if self.api.proxy and self.api.proxy.is_socks:
            request.extensions["trace"] = SocksHandshake(_CONNECT_SECONDS).async_trace
        try:
            return await self._http.send(request)
        except httpx.RequestError as error:
            return error

    async def close(self) -> None:
        await self._http.aclose()


def blocking(
    flow: Callable[Concatenate[Owner, Arguments], Flow[Value]],
) -> Callable[Concatenate[Owner, Arguments], Value]:
    """Turns a flow into a method that runs it. The class must have a `Session` in `_session`."""

    @wraps(flow)
    def method(self: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        return cast(Value, self._session.run(flow(self, *args, **kwargs)))

    return method


def awaitable(
    flow: Callable[Concatenate[Owner, Arguments], Flow[Value]],
) -> Callable[Concatenate[Owner, Arguments], Coroutine[Any, Any, Value]]:
    """Like `blocking`, for a class that has an `AsyncSession`."""

    @wraps(flow)
    async def method(self: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        return cast(Value, await self._session.run(flow(self, *args, **kwargs)))

    return method
