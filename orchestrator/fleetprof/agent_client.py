"""The gRPC client of the API and the worker. It dials only addresses that agents have registered."""

import asyncio
import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fleetprof.common.tls import read_ca_file
from fleetprof.runtime.certificates import Reloaded

os.environ.setdefault("GRPC_VERBOSITY", "ERROR")

import grpc

from fleetprof.common.errors import FleetprofError
from fleetprof.common.network import join_address
from fleetprof.model.codes import ErrorCode
from fleetprof_protos.v1.reporter_pb2 import PingRequest
from fleetprof_protos.v1.reporter_pb2_grpc import ReporterServiceStub

log = logging.getLogger(__name__)

# The two ends must agree on keepalive, or the server answers a long silent call with GOAWAY.
_CHANNEL_OPTIONS = [
    ("grpc.keepalive_time_ms", 15_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.max_receive_message_length", 32 * 2**20),
    ("grpc.enable_http_proxy", 0),
    # A shared connection would pass a dead agent's reconnect back-off on to its restarted instance.
    ("grpc.use_local_subchannel_pool", 1),
]
SERVER_OPTIONS = [
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.keepalive_permit_without_calls", 1),
    # Drops the calls of a worker whose host has vanished. gRPC's default is two hours.
    ("grpc.keepalive_time_ms", 60_000),
    # Otherwise a second agent could bind the same port, and take half of the calls.
    ("grpc.so_reuseport", 0),
    # A batch arrives as thousands of calls at once, and gRPC refuses some at random above these limits.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
]
_IDLE_SECONDS = 120.0
_PING_SECONDS = 2.0
# Takes a finished future.
Callback = Callable[[Any], None]
_UNTRUSTED = "its certificate can't be trusted"
_REMEDY = "Check that it runs (`fleetprof nodes`), and that workers and the API can dial that address."
_TLS_REMEDY = (
    "Give workers and the API its CA as --agent-ca-file. The certificate must hold the address that the "
    "agent advertises, or else their --agent-tls-name."
)
_REFUSED = "the connection was refused"
_TOO_SLOW = "it didn't answer in time"
_NOT_AN_AGENT = "something other than a fleetprof agent answers there"
_AGENT_LACKS_FILES = "it is short of open files"
_CALLER_LACKS_FILES = "the worker or API that called it is short of open files"
_FILES_REMEDY = "Raise that part's hard limit on open files (`LimitNOFILE=`, `ulimits: nofile`)."
# Why a call failed: by a pattern of gRPC's own text, or else by its status. That text is never shown.
_REASONS_BY_TEXT = (
    ("Connection refused", _REFUSED),
    ("Hostname Verification|not in peer certificate", f"{_UNTRUSTED}, since it is for another name"),
    ("certificate has expired|certificate is not yet valid", f"{_UNTRUSTED}, since it is out of date"),
    ("CERTIFICATE_VERIFY_FAILED", f"{_UNTRUSTED}, since no known CA signed it"),
    ("WRONG_VERSION_NUMBER|SSL_ERROR", "the TLS handshake failed"),
    ("errors resolving|DNS resolution failed|address lookup failed", "its host name doesn't resolve"),
    ("No route to host|(Network|Host) is (unreachable|down)", "there is no route to its host"),
    ("agent is short of open files", _AGENT_LACKS_FILES),
    ("Too many open files", _CALLER_LACKS_FILES),
    ("HTTP/1.x|http1.x|Expected SETTINGS|Failed parsing HTTP/2|http2 header with status", _NOT_AN_AGENT),
    ("timed out|[Tt]imeout|Deadline Exceeded", _TOO_SLOW),
)
_REASONS_BY_STATUS = {
    grpc.StatusCode.DEADLINE_EXCEEDED: _TOO_SLOW,
    grpc.StatusCode.UNAVAILABLE: "the connection was closed",
    grpc.StatusCode.CANCELLED: "it dropped the call, as it does when it stops or is overloaded",
    grpc.StatusCode.UNAUTHENTICATED: "another agent answers there, or it has restarted",
    grpc.StatusCode.UNIMPLEMENTED: _NOT_AN_AGENT,
    grpc.StatusCode.RESOURCE_EXHAUSTED: "it is overloaded, or its reply was too large",
    grpc.StatusCode.NOT_FOUND: "it no longer has the result",
}


class Endpoint(NamedTuple):
    """One instance of an agent, and how to call it."""

    node_id: str
    instance: str
    host: str
    port: int
    tls: bool
    secret: str
    protocol: int

    @property
    def address(self) -> str:
        return join_address(self.host, self.port)

    @property
    def metadata(self) -> tuple[tuple[str, str]]:
        return (("authorization", f"Bearer {self.secret}"),)


@dataclass
class _Connection:
    channel: grpc.Channel
    stub: ReporterServiceStub
    used_at: float


class Agents:
    """One channel for each agent, because every busy channel costs a thread. Use it from one thread only."""

    def __init__(self, ca_file: Path | None = None, tls_name: str | None = None) -> None:
        self._tls_options = [("grpc.ssl_target_name_override", tls_name)] if tls_name else []
        self._ca = Reloaded(read_ca_file, ca_file) if ca_file else None
        self._roots: bytes | None = None
        self._connections: dict[Endpoint, _Connection] = {}

    def stub(self, endpoint: Endpoint) -> ReporterServiceStub:
        if self._ca and (roots := self._ca.current()) != self._roots:
            # Closing the channels would cancel their calls.
            self._roots, self._connections = roots, {}
        connection = self._connections.get(endpoint)
        if connection is None:
            # The scheme keeps a host named `unix` from being read as a path.
            target = f"dns:///{endpoint.address}"
            if endpoint.tls:
                channel = grpc.secure_channel(
                    target, grpc.ssl_channel_credentials(self._roots), [*_CHANNEL_OPTIONS, *self._tls_options]
                )
            else:
                channel = grpc.insecure_channel(target, _CHANNEL_OPTIONS)
            connection = self._connections[endpoint] = _Connection(channel, ReporterServiceStub(channel), 0.0)
        connection.used_at = time.monotonic()
        return connection.stub

    def start_call(
        self, endpoint: Endpoint, method: str, request: Any, timeout: float | None, on_done: Callback
    ) -> Any:
        """Returns the call's future. `on_done` gets it too, usually on one of gRPC's threads."""
        rpc = getattr(self.stub(endpoint), method)
        future = rpc.future(request, timeout=timeout, metadata=endpoint.metadata)
        future.add_done_callback(on_done)
        return future

    async def call(self, endpoint: Endpoint, method: str, request: Any, timeout: float) -> Any:
        """Makes a short call from an event loop, without holding a thread while it waits."""
        loop = asyncio.get_running_loop()
        done = asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(done.set)

        call = self.start_call(endpoint, method, request, timeout, wake)
        try:
            await done.wait()
            return call.result()
        except grpc.RpcError as error:
            raise unreachable(endpoint, describe(error)) from error
        finally:
            call.cancel()

    async def is_gone(self, endpoint: Endpoint) -> bool:
        """True only if it is certain: nothing listens at the address, or another instance does."""
        try:
            reply = await self.call(endpoint, "Ping", PingRequest(), _PING_SECONDS)
        except FleetprofError as failure:
            error = failure.__cause__
            return isinstance(error, grpc.RpcError) and (
                error.code() == grpc.StatusCode.UNAUTHENTICATED or describe(error) == _REFUSED
            )
        return bool(reply.agent_instance != endpoint.instance)

    def close_idle(self) -> None:
        cutoff = time.monotonic() - _IDLE_SECONDS
        for endpoint in [e for e, connection in self._connections.items() if connection.used_at < cutoff]:
            self._connections.pop(endpoint).channel.close()

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].channel.close()


def describe(error: grpc.RpcError) -> str:
    """Why a call failed, as a phrase."""
    details = error.details() or ""
    log.debug("a call to an agent failed with %s: %s", error.code().name, details)
    for pattern, reason in _REASONS_BY_TEXT:
        if re.search(pattern, details):
            return reason
    return _REASONS_BY_STATUS.get(error.code(), "the call failed inside the agent, whose log has the cause")


def unreachable(endpoint: Endpoint, reason: str) -> FleetprofError:
    lacks_files = reason in (_AGENT_LACKS_FILES, _CALLER_LACKS_FILES)
    return FleetprofError(
        ErrorCode.AGENT_UNREACHABLE,
        f"The agent of node {endpoint.node_id}, at {endpoint.address}, can't be reached: {reason}.",
        _TLS_REMEDY if _UNTRUSTED in reason else _FILES_REMEDY if lacks_files else _REMEDY,
    )
