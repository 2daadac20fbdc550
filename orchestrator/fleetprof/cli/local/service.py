"""A whole service as children of this process: Redis, the API, workers and an agent."""

import os
import re
import socket
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

from fleetprof.cli.connection import CliClient
from fleetprof.cli.local.children import Child, stop
from fleetprof.cli.local.data_folder import DataFolder
from fleetprof.cli.local.redis_server import RedisServer
from fleetprof.cli.output import terminal
from fleetprof.cli.signals import stop_on_interrupt, uninterrupted
from fleetprof.client.config import Address
from fleetprof.client.errors import invalid_request
from fleetprof.common.errors import FleetprofError, RequestRefused, ServiceUnavailable
from fleetprof.common.network import DEFAULT_PORT, is_loopback, join_address
from fleetprof.model.codes import ErrorCode
from fleetprof.runtime.sockets import listen

_START_SECONDS = 120.0
# The parts don't inherit these variables. Several would read them, so we give each to the right part only.
_NOT_INHERITED = re.compile(
    "FLEETPROF_(HOST|PORT|TLS_CERT|TLS_KEY|INSECURE|ADVERTISE"
    "|URL|TOKEN|TOKEN_FILE|JOIN|ADMIN_TOKEN|AGENT_TOKEN|REDIS_URL)"
)


@dataclass
class LocalService:
    """Entering it starts every part, and waits until a capture would work."""

    folder: Path
    port: int | None = None
    workers: int = 1
    agent: bool = True
    agent_settings: Mapping[str, object] = field(default_factory=dict)
    host: str = "127.0.0.1"
    public_url: str = ""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    insecure: bool = False
    # The parts log to files in the folder instead of to the terminal.
    quiet: bool = False
    address: Address = field(init=False)
    _cleanup: ExitStack = field(init=False, default_factory=ExitStack)
    _children: list[Child] = field(init=False, default_factory=list)

    def __enter__(self) -> Self:
        if not (is_loopback(self.host) or self.tls_cert or self.insecure):
            raise invalid_request(
                f"Listening on {self.host} would send tokens over the network in the clear.",
                "Give --tls-cert and --tls-key, or --insecure on a network that you trust.",
            )
        stop_on_interrupt()
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with uninterrupted():
            self._cleanup.close()

    def supervise(self) -> NoReturn:
        while True:
            time.sleep(0.1)
            for child in self._children:
                if message := child.restart_if_dead():
                    terminal.note(message, "yellow")

    def _start(self) -> None:
        began = datetime.now(UTC)
        folder = DataFolder(self.folder, self._cleanup)
        redis = RedisServer(folder.path, folder.redis_lock, folder.fd)
        # We hold the socket, so the port stays ours and requests wait while the API restarts.
        listener = self._cleanup.enter_context(self._listen(folder.last_port))
        port = listener.getsockname()[1]
        url, local_url = self._urls(port)
        self.address = Address(local_url, folder.admin_token, os.environ.get("FLEETPROF_CA_FILE"))

        # They stop in the reverse order: the agent hands its last results to a worker, which stores them.
        self._launch([redis.child])
        self._wait_until(redis.is_ready, redis.remedy)
        settings = {
            name: getattr(self, name) for name in ("host", "public_url", "tls_cert", "tls_key", "insecure")
        }
        settings |= {"admin_token": folder.admin_token, "agent_token": folder.agent_token}
        api = self._part("API", "fleetprof.api", redis_url=redis.url, listen_fd=listener.fileno(), **settings)
        api.pass_fds = (listener.fileno(),)
        worker = partial(self._part, "worker", "fleetprof_workers.dispatcher", redis_url=redis.url)
        self._launch([api, *(worker() for _ in range(self.workers))])
        if self.agent:
            settings = {"url": local_url, "token": folder.agent_token, "state_dir": folder.path / "agent"}
            settings |= self.agent_settings
            self._launch([self._part("agent", "fleetprof_workers.agent", **settings)])
        with CliClient(self.address, timeout=1, retry_for=0) as client:
            self._wait_until(lambda: self._is_ready(client, began), lambda: "")
        self._cleanup.callback(folder.remove_client_file)
        folder.publish(url, port)

    def _listen(self, last_port: int | None) -> socket.socket:
        if self.port is None:
            for preferred in (last_port, DEFAULT_PORT):
                with suppress(FleetprofError):
                    return listen(self.host, preferred or DEFAULT_PORT)
        return listen(self.host, self.port or 0)

    def _urls(self, port: int) -> tuple[str, str]:
        """The URL for other machines, and the URL for this one."""
        scheme = "https" if self.tls_cert else "http"
        loopback = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host)
        url = (
            self.public_url.rstrip("/")
            or f"{scheme}://{join_address(socket.gethostname() if loopback else self.host, port)}"
        )
        # With TLS this machine must use the public URL too, since the certificate is for that name.
        return url, url if self.tls_cert else f"http://{join_address(loopback or self.host, port)}"

    def _part(self, name: str, module: str, **settings: object) -> Child:
        """Passes settings in variables, since anyone on the machine can read a command line."""
        inherited = {key: value for key, value in os.environ.items() if not _NOT_INHERITED.fullmatch(key)}
        given = {f"FLEETPROF_{key.upper()}": str(value) for key, value in settings.items() if value}
        log = self.folder / f"{name.lower()}.log" if self.quiet else None
        # With -P, a package in the current folder can't shadow one of ours.
        argv = [sys.executable, "-P", "-m", module]
        return Child(name, argv, {"FLEETPROF_LOG_LEVEL": "warning", **inherited, **given}, log=log)

    def _launch(self, children: list[Child]) -> None:
        self._cleanup.callback(stop, children)
        self._children += children
        for child in children:
            child.start()

    def _is_ready(self, client: CliClient, began: datetime) -> bool:
        try:
            nodes = client.list_all("/nodes", {"status": "online"})["items"]
        except ServiceUnavailable as error:
            if "certificate" in error.detail:
                raise
            return False
        node_id = os.environ.get("FLEETPROF_NODE_ID") or socket.gethostname()
        # The last run's registration may still be in the store.
        return not self.agent or any(
            node["node_id"] == node_id and datetime.fromisoformat(node["last_seen_at"]) > began
            for node in nodes
        )

    def _wait_until(self, is_ready: Callable[[], bool], remedy: Callable[[], str]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            for child in self._children:
                if child.has_died:
                    detail = f"The {child.name} {child.exit_reason} as it started. {child.last_log_line()}"
                    # A part exits with 2 if its settings are wrong.
                    failure = RequestRefused if child.exit_status == 2 else ServiceUnavailable
                    raise failure(ErrorCode.START_FAILED, detail.rstrip(), remedy())
            if time.monotonic() > deadline:
                detail = f"The service wasn't ready within {_START_SECONDS:g} s."
                raise ServiceUnavailable(ErrorCode.START_FAILED, detail, remedy())
            time.sleep(0.02)
