"""The CLI's client, and the private service that it starts if none is running."""

import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from fleetprof.cli.output import terminal
from fleetprof.client.config import Address, find_address
from fleetprof.client.internal import InternalClient
from fleetprof.common.errors import FleetprofError, ServiceUnavailable
from fleetprof.model.kinds import Permission
from fleetprof.model.options import SOURCE


class CliClient(InternalClient):
    """Tells the user when it retries."""

    def __init__(self, address: Address | None = None, *, private: bool = False) -> None:
        super().__init__(address or find_address())
        # A private service, and its results, last only as long as this command.
        self.private = private
        self._last_retry_code = ""
        self._api.on_retry = self._note_retry

    def _note_retry(self, error: FleetprofError) -> None:
        if self._api.has_answered and error.code != self._last_retry_code:
            terminal.note(f"{error.detail} Trying again.", "yellow")
            self._last_retry_code = error.code


@contextmanager
def connect_or_start(*permissions: Permission | None) -> Iterator[CliClient]:
    """If no service is configured or running, starts a private one whose agent has these permissions."""
    address = _running_service()
    if address or sys.platform != "linux":
        with CliClient(address) as client:
            yield client
        return
    from fleetprof.cli.local.service import LocalService

    terminal.note(
        "No service is running, so this command starts a private one. `fleetprof up` keeps results."
    )
    allowed = {permission.setting: True for permission in (*permissions, SOURCE) if permission}
    with (
        tempfile.TemporaryDirectory(prefix="fleetprof-") as folder,
        LocalService(Path(folder), port=0, agent_settings=allowed, quiet=True) as service,
        CliClient(service.address, private=True) as client,
    ):
        yield client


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
