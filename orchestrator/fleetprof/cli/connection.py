"""The CLI's client, and the private service that it starts if none is running."""

import socket
import sys
import tempfile
from pathlib import Path
from typing import Any

import httpx

from fleetprof.cli.output import terminal
from fleetprof.cli.signals import cleanup
from fleetprof.client import flows
from fleetprof.client.clients import Client
from fleetprof.client.config import Address, find_address
from fleetprof.client.flows import Json
from fleetprof.client.jobs import Batch, Job
from fleetprof.client.session import RETRY_SECONDS, TIMEOUT_SECONDS, Session
from fleetprof.common.errors import FleetprofError, ServiceUnavailable
from fleetprof.model.kinds import Permission
from fleetprof.model.options import SOURCE


class CliClient(Client):
    """Reaches every route, and returns JSON as the API sent it. It tells the user when it retries."""

    def __init__(
        self,
        address: Address,
        timeout: float = TIMEOUT_SECONDS,
        retry_for: float = RETRY_SECONDS,
        *,
        private: bool = False,
    ) -> None:
        self._session = Session(address, timeout, retry_for)
        self._api = self._session.api
        self._api.on_retry = self._note_retry
        self._last_retry_code = ""
        # A private service, and its results, last only as long as this command.
        self.private = private

    def json(self, method: str, path: str, params: Json | None = None, **options: Any) -> Any:
        """The `options` are those of `Api.call`."""
        return self._session.run(self._api.json(method, path, params, **options))

    def call(self, method: str, path: str, params: Json | None = None, **options: Any) -> bytes:
        return self._session.run(self._api.call(method, path, params, **options)).content

    def list_all(self, path: str, params: Json, limit: int | None = None) -> Json:
        return self._session.run(flows.list_all(self._api, path, params, limit))

    def dry_run_json(self, kind: str, options: Json) -> Json:
        return self._session.run(self._dry_run_json(kind, options))

    def poll(self, job: Job | Batch, seconds: float) -> None:
        self._session.run(job._poll(seconds))

    def _note_retry(self, error: FleetprofError) -> None:
        if self._api.has_answered and error.code != self._last_retry_code:
            terminal.note(f"{error.detail} Trying again.", "yellow")
            self._last_retry_code = error.code


def record_json(job: Job | Batch) -> Json:
    """The job's record as the API last sent it."""
    return job._json


def connect(address: Address | None = None, *, private: bool = False) -> CliClient:
    """A client that stays open until the command ends."""
    return cleanup.enter_context(CliClient(address or find_address(), private=private))


def connect_or_start(*permissions: Permission | None) -> CliClient:
    """If no service is configured or running, starts a private one whose agent has these permissions."""
    address = _running_service()
    if address or sys.platform != "linux":
        return connect(address)
    from fleetprof.cli.local.service import LocalService

    terminal.note(
        "No service is running, so this command starts a private one. `fleetprof up` keeps results."
    )
    allowed = {permission.setting: True for permission in (*permissions, SOURCE) if permission}
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fleetprof-")))
    service = cleanup.enter_context(LocalService(folder, port=0, agent_settings=allowed, quiet=True))
    return connect(service.address, private=True)


def _running_service() -> Address | None:
    try:
        address = find_address()
    except ServiceUnavailable:
        return None
    url = httpx.URL(address.url)
    # A `fleetprof up` that was killed leaves its client.json behind.
    if address.from_file and url.port:
        try:
            socket.create_connection((url.host, url.port), timeout=5).close()
        except ConnectionRefusedError:
            return None
        except OSError:
            pass
    return address
