"""The CLI's connection to a service."""

import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from fleetprof.cli.output import terminal
from fleetprof.client import flows
from fleetprof.client.config import Address, find_address
from fleetprof.client.flows import Json
from fleetprof.client.session import Session
from fleetprof.common.errors import FleetprofError, ServiceUnavailable


class Connection(Session):
    def __init__(self, address: Address, *, private: bool = False) -> None:
        super().__init__(address)
        # Its results go when this command ends.
        self.private = private
        self._last_trouble = ""
        self.api.on_retry = self._mention

    def _mention(self, error: FleetprofError) -> None:
        if self.api.has_answered and error.code != self._last_trouble:
            terminal.note(f"{error.detail} Trying again.", "yellow")
            self._last_trouble = error.code

    def json(
        self, method: str, path: str, params: Json | None = None, body: object = None, **options: Any
    ) -> Any:
        return self.run(self.api.json(method, path, params, body, **options))

    def call(self, method: str, path: str, params: Json | None = None, **options: Any) -> bytes:
        return self.run(self.api.call(method, path, params, **options)).content

    def find(self, id: str) -> Json:
        return self.run(flows.find(self.api, id))

    def result(self, record: Json, format: str, view: Json | None = None) -> bytes:
        return self.run(flows.result(self.api, record, format, view))

    def listing(self, path: str, params: Json, limit: int | None = None, page: int = 1000) -> Json:
        return self.run(flows.listing(self.api, path, params, limit, page))


@contextmanager
def connect(address: Address | None = None, *, private: bool = False) -> Iterator[Connection]:
    connection = Connection(address or find_address(), private=private)
    try:
        yield connection
    finally:
        connection.close()


@contextmanager
def connect_or_start(*, allow_memory: bool, allow_locals: bool) -> Iterator[Connection]:
    """Where no service is configured or running, starts a private one for the length of the command."""
    address = _running_service()
    if address or sys.platform != "linux":
        with connect(address) as connection:
            yield connection
        return
    from fleetprof.cli.local.service import Stack, StackOptions

    terminal.note(
        "No service is running, so this command starts a private one. `fleetprof up` keeps results."
    )
    with tempfile.TemporaryDirectory(prefix="fleetprof-") as folder:
        options = StackOptions(
            Path(folder), port=0, allow_memory=allow_memory, allow_locals=allow_locals, quiet=True
        )
        with Stack(options) as stack, connect(stack.address, private=True) as connection:
            yield connection


def _running_service() -> Address | None:
    try:
        address = find_address()
    except ServiceUnavailable:
        return None
    url = httpx.URL(address.url)
    if address.from_file and url.port:
        try:
            socket.create_connection((url.host, url.port), timeout=5).close()
        except ConnectionRefusedError:
            return None
        except OSError:
            pass
    return address
