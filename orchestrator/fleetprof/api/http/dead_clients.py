"""Frees what a client holds once it has gone, sends nothing, or reads nothing. uvicorn does none of this."""

import asyncio
import socket
import time
from collections.abc import Awaitable
from typing import Any

from starlette.types import Receive
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

# How long a client may take to send a request, or go without reading any of a reply.
PATIENCE_SECONDS = 30
# A body earns a second more for each of these, so that a slow link can still send a large one.
_BODY_BYTES_PER_SECOND = 10_000
_KEEPALIVE_PROBE_SECONDS = 10
# Most requests end sooner, and never need a task that watches their client.
_WATCH_AFTER_SECONDS = 0.05


def drop_unresponsive_peers(listener: socket.socket) -> None:
    """The kernel then ends a connection whose peer has vanished, or has stopped reading."""
    if listener.family == socket.AF_UNIX:
        return
    # Accepted sockets inherit these.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (
        ("TCP_KEEPIDLE", _KEEPALIVE_PROBE_SECONDS),
        ("TCP_KEEPINTVL", _KEEPALIVE_PROBE_SECONDS),
        ("TCP_USER_TIMEOUT", PATIENCE_SECONDS * 1000),
    ):
        if hasattr(socket, name):
            listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class ImpatientProtocol(HttpToolsProtocol):
    """Tracks the deadline by which the client must have sent its next request."""

    _running: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._is_receiving = True
        self._due_at = time.monotonic() + PATIENCE_SECONDS

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def connection_lost(self, exc: Exception | None) -> None:
        # uvicorn tells only the last of several pipelined requests, and not the one that is running.
        if self._running and not self._running.response_complete:
            self._running.disconnected = True
            self._running.message_event.set()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_receiving = True
        self._due_at = time.monotonic() + PATIENCE_SECONDS

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._due_at += len(body) / _BODY_BYTES_PER_SECOND

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._is_receiving = False

    def on_response_complete(self) -> None:
        super().on_response_complete()
        # Any byte cancels uvicorn's own timer for an idle connection, even if no request follows.
        self._due_at = time.monotonic() + self.timeout_keep_alive

    def close_if_overdue(self, now: float) -> None:
        is_answering = self.cycle and not self.cycle.response_complete
        if now > self._due_at and (self._is_receiving or not is_answering):
            self.transport.close()


async def until_disconnect(handling: Awaitable[None], receive: Receive) -> None:
    """Runs a request that has no body to read, and cancels it if its client disconnects."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        scope.reschedule(0)

    watchers: list[asyncio.Task[None]] = []
    loop = asyncio.get_running_loop()
    timer = loop.call_later(_WATCH_AFTER_SECONDS, lambda: watchers.append(loop.create_task(watch())))
    try:
        async with asyncio.timeout(None) as scope:
            await handling
    except TimeoutError:
        if not scope.expired():
            raise
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()
