"""Runs before every route: identifies the caller, then reads the body within its size limit."""

import zlib
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fleetprof.api.http.dead_clients import until_disconnect
from fleetprof.api.http.problems import problem_response
from fleetprof.api.services import Services
from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import format_bytes, shorten
from fleetprof.model.alerts import MAX_ALERTS_BYTES
from fleetprof.model.codes import ErrorCode

PREFIX = "/api/v1"
OPENAPI_PATH = f"{PREFIX}/openapi.json"
_SECURITY_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"referrer-policy", b"no-referrer")]
_BODY_HEADERS = (b"content-type", b"content-length", b"content-encoding", b"transfer-encoding")
_FEWER_TARGETS = "Split the targets into several batches, or use a selector."


class _BodyLimit(NamedTuple):
    size: int
    remedy: str


class AuthAndBodyMiddleware:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app, self._services = app, services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                headers = message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
                if not any(name == b"cache-control" for name, _ in headers):
                    headers.append((b"cache-control", b"no-store"))
            await send(message)

        self._services.monitor.requests_in_flight += 1
        try:
            headers = Headers(scope=scope)
            if scope["path"].startswith(PREFIX) and scope["path"] != OPENAPI_PATH:
                # Cookies are accepted only under the prefix, because routes outside it start captures by GET.
                route = scope["path"].removeprefix(PREFIX)
                scope["caller"] = await self._services.sessions.identify(HTTPConnection(scope), route)
            if scope["method"] in ("GET", "HEAD"):
                await until_disconnect(self._app(scope, receive, send_with_headers), receive)
            else:
                # A change runs to its end even if the client leaves, since it may take several steps.
                await self._app(scope, await self._read_body(scope, headers, receive), send_with_headers)
        except Exception as error:
            if started:
                raise
            await problem_response(error)(scope, receive, send_with_headers)
        finally:
            self._services.monitor.requests_in_flight -= 1

    async def _read_body(self, scope: Scope, headers: Headers, receive: Receive) -> Receive:
        limit = _BodyLimit(self._services.settings.max_body_bytes, _FEWER_TARGETS)
        if scope["path"] == f"{PREFIX}/hooks/alertmanager":
            limit = _BodyLimit(MAX_ALERTS_BYTES, "Set `max_alerts` in the sender's configuration.")
        declared = headers.get("content-length", "0")
        if declared.isdigit() and (len(declared) > 18 or int(declared) > limit.size):
            raise _too_large(limit)
        body = bytearray()
        while True:
            message = await receive()
            if message["type"] != "http.request":
                raise FleetprofError(ErrorCode.INVALID_REQUEST, "The body was cut short.", "Send it again.")
            body += message.get("body", b"")
            if len(body) > limit.size:
                raise _too_large(limit)
            if not message.get("more_body"):
                break
        plain = _unpack(bytes(body), headers.get("content-encoding", "identity").lower(), limit)
        # Every body is read as JSON, whatever its Content-Type. `curl -d` labels it as a form.
        kept = [(name, value) for name, value in scope["headers"] if name not in _BODY_HEADERS]
        scope["headers"] = [*kept, (b"content-type", b"application/json")]
        pending: list[Message] = [{"type": "http.request", "body": plain}]

        async def replay() -> Message:
            return pending.pop() if pending else await receive()

        return replay


def _unpack(body: bytes, encoding: str, limit: _BodyLimit) -> bytes:
    if encoding == "identity" or not body:
        return body
    if encoding not in ("gzip", "deflate"):
        detail = f"The body's Content-Encoding, {shorten(encoding, 40)!r}, is not supported."
        raise FleetprofError(ErrorCode.INVALID_REQUEST, detail, "Use gzip, deflate or no compression.")
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        plain = unpacker.decompress(body, limit.size + 1)
    except zlib.error:
        # The stream has not reached its end, so it is refused below.
        plain = b""
    if len(plain) > limit.size:
        raise _too_large(limit)
    if not unpacker.eof or unpacker.unused_data:
        detail = f"The body is not one complete {encoding} stream."
        raise FleetprofError(ErrorCode.INVALID_REQUEST, detail, "Send it again, or send it uncompressed.")
    return plain


def _too_large(limit: _BodyLimit) -> FleetprofError:
    detail = f"The request's body is over the limit of {format_bytes(limit.size)}."
    return FleetprofError(ErrorCode.TOO_LARGE, detail, limit.remedy)
