"""A whole service as children of this process: Redis, the API, workers and an agent."""

import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn, Self

from fleetprof.cli.local.children import Child, stop
from fleetprof.cli.local.data_folder import DataFolder
from fleetprof.cli.local.redis_server import RedisServer
from fleetprof.cli.output import terminal
from fleetprof.cli.signals import stop_on_interrupt, uninterrupted
from fleetprof.client.config import Address
from fleetprof.client.session import Session
from fleetprof.common.errors import FleetprofError, RequestRefused, ServiceUnavailable
from fleetprof.common.network import DEFAULT_PORT, is_loopback, join_address
from fleetprof.model.codes import ErrorCode
from fleetprof.runtime.sockets import listen

_START_SECONDS = 120.0
# Variables that several parts would read, and that here are ours to give to the right one.
_OURS = {
    f"FLEETPROF_{name}"
    for names in (
        ("HOST", "PORT", "TLS_CERT", "TLS_KEY", "INSECURE", "ADVERTISE"),
        ("URL", "TOKEN", "TOKEN_FILE", "JOIN", "ADMIN_TOKEN", "AGENT_TOKEN", "REDIS_URL"),
    )
    for name in names
}


@dataclass
class StackOptions:
    folder: Path
    port: int | None = None
    workers: int = 1
    agent: bool = True
    allow_memory: bool = False
    allow_locals: bool = False
    host: str = "127.0.0.1"
    public_url: str = ""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    insecure: bool = False
    # The parts log to files in the folder instead of to the terminal.
    quiet: bool = False


class Stack:
    """Entering it starts everything and waits until a capture would work."""

    address: Address

    def __init__(self, options: StackOptions) -> None:
        self._options = options
        self._cleanup = ExitStack()
        self._children: list[Child] = []

    def __enter__(self) -> Self:
        options = self._options
        if not (is_loopback(options.host) or options.tls_cert or options.insecure):
            raise RequestRefused(
                ErrorCode.INVALID_REQUEST,
                f"Listening on {options.host} would send tokens over the network in the clear.",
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
                if news := child.revive():
                    terminal.note(news, "yellow")

    def _start(self) -> None:
        options, began = self._options, datetime.now(UTC)
        folder = DataFolder(options.folder, self._cleanup)
        redis = RedisServer(folder.path, folder.redis_lock, folder.fd)
        # We hold the socket, so the port stays ours and requests wait while the API restarts.
        listener = self._cleanup.enter_context(self._listen(folder.last_port))
        port = listener.getsockname()[1]
        url, local_url = self._urls(port)
        self.address = Address(local_url, folder.admin_token, os.environ.get("FLEETPROF_CA_FILE"))

        # They stop in the reverse order: the agent hands its last results to a worker, which stores them.
        self._launch([redis.child])
        self._wait_until(redis.is_ready, redis.advice)
        api = self._part(
            "API",
            "fleetprof.api",
            redis_url=redis.url,
            listen_fd=listener.fileno(),
            admin_token=folder.admin_token,
            agent_token=folder.agent_token,
            **{
                name: getattr(options, name)
                for name in ("host", "public_url", "tls_cert", "tls_key", "insecure")
            },
        )
        api.pass_fds = (listener.fileno(),)
        workers = [
            self._part("worker", "fleetprof_workers.dispatcher", redis_url=redis.url)
            for _ in range(options.workers)
        ]
        self._launch([api, *workers])
        if options.agent:
            allowed = {"allow_memory": options.allow_memory, "allow_locals": options.allow_locals}
            self._launch(
                [
                    self._part(
                        "agent", "fleetprof_workers.agent", url=local_url, token=folder.agent_token, **allowed
                    )
                ]
            )
        session = Session(self.address, timeout=1, retry_for=0)
        try:
            self._wait_until(lambda: self._is_ready(session, began), lambda: "")
        finally:
            session.close()
        self._cleanup.callback(folder.withdraw)
        folder.publish(url, port)

    def _listen(self, last_port: int | None) -> socket.socket:
        host, port = self._options.host, self._options.port
        for usual in (last_port, DEFAULT_PORT) if port is None else ():
            with suppress(FleetprofError):
                return listen(host, usual or DEFAULT_PORT)
        return listen(host, port or 0)

    def _urls(self, port: int) -> tuple[str, str]:
        """For everyone, and for this machine."""
        options = self._options
        scheme = "https" if options.tls_cert else "http"
        loopback = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.host)
        url = (
            options.public_url.rstrip("/")
            or f"{scheme}://{join_address(socket.gethostname() if loopback else options.host, port)}"
        )
        # A certificate is for the public name.
        return url, url if options.tls_cert else f"http://{join_address(loopback or options.host, port)}"

    def _part(self, name: str, module: str, **settings: object) -> Child:
        """Settings go by variables, since anyone on the machine can read a command line."""
        inherited = {key: value for key, value in os.environ.items() if key not in _OURS}
        given = {f"FLEETPROF_{key.upper()}": str(value) for key, value in settings.items() if value}
        log = self._options.folder / f"{name.lower()}.log" if self._options.quiet else None
        # -P keeps the current folder's packages from standing in for ours.
        argv = [sys.executable, "-P", "-m", module]
        return Child(name, argv, {"FLEETPROF_LOG_LEVEL": "warning", **inherited, **given}, log=log)

    def _launch(self, children: list[Child]) -> None:
        self._cleanup.callback(stop, children)
        self._children += children
        for child in children:
            child.start()

    def _is_ready(self, session: Session, began: datetime) -> bool:
        try:
            nodes = session.run(session.api.json("GET", "/nodes", {"status": "online", "limit": 10_000}))[
                "items"
            ]
        except ServiceUnavailable as error:
            if "certificate" in error.detail:
                raise
            return False
        node_id = os.environ.get("FLEETPROF_NODE_ID") or socket.gethostname()
        # The last run's registration may still be in the store.
        return not self._options.agent or any(
            node["node_id"] == node_id and datetime.fromisoformat(node["last_seen_at"]) > began
            for node in nodes
        )

    def _wait_until(self, is_ready: Callable[[], bool], advice: Callable[[], str]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            for child in self._children:
                if child.has_died:
                    detail = f"The {child.name} {child.ending} as it started. {child.last_words()}".rstrip()
                    failure = (
                        RequestRefused
                        if child.process and child.process.returncode == 2
                        else ServiceUnavailable
                    )
                    raise failure(ErrorCode.START_FAILED, detail, advice())
            if time.monotonic() > deadline:
                raise ServiceUnavailable(
                    ErrorCode.START_FAILED, f"The service wasn't ready within {_START_SECONDS:g} s.", advice()
                )
            time.sleep(0.02)
