"""Where a command gets its captures: from a service, or else directly from probes and the data folder.

Each side's modules are imported only when it is used, since imports are most of a command's time.
"""

import socket
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self, Unpack
from urllib.parse import urlsplit

from fleetprof.cli.direct import kept
from fleetprof.cli.reach.flags import ReachFlags
from fleetprof.cli.signals import cleanup
from fleetprof.client.config import Address, data_dir, find_address
from fleetprof.client.errors import invalid_request
from fleetprof.client.options import View
from fleetprof.client.plain import Json, checked_id, id_of
from fleetprof.common.errors import RequestRefused, ServiceUnavailable
from fleetprof.common.globs import matches_any
from fleetprof.common.open_files import raise_open_file_limit
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import CENSUS_KINDS

if TYPE_CHECKING:
    from fleetprof.model.records import BatchRecord, ProfileRecord
    from fleetprof.model.summary import Summary

# As long as the ids in suggested commands. A shorter one could well mean a service's capture too.
_SURE_PREFIX = 8


class AnyJob(Protocol):
    """A profile or a batch."""

    # Its record as JSON.
    _json: Json

    @property
    def is_kept(self) -> bool:
        """Whether a later command can find it by its id."""

    @property
    def id(self) -> str: ...
    @property
    def record(self) -> "ProfileRecord | BatchRecord": ...
    @property
    def status(self) -> str: ...
    @property
    def has_result(self) -> bool: ...
    def poll(self, seconds: float) -> None:
        """Refreshes the record as soon as the capture ends, or after that long."""

    def jobs(self) -> "Sequence[AnyJob]": ...
    def wait(self) -> Self: ...
    def cancel(self) -> Self: ...
    def pin(self) -> Self: ...
    def unpin(self) -> Self: ...
    def delete(self) -> None: ...
    def result(self, format: str = "summary", **view: Unpack[View]) -> bytes: ...
    def summary(self, **view: Unpack[View]) -> "Summary": ...
    def save(self, path: str, format: str | None = None, **view: Unpack[View]) -> Path: ...


class Backend(Protocol):
    def start(self, kind: str, options: Json, *, is_batch: bool) -> AnyJob:
        """The options are the client's arguments."""

    def dry_run_json(self, kind: str, options: Json) -> Json: ...
    def list_processes(self, params: Json, limit: int | None) -> Json: ...
    def diagnose(self, node_id: str | None, pid: int | None) -> Json: ...
    def max_duration(self) -> float: ...


def record_json(job: AnyJob) -> Json:
    """As the API sends it."""
    return job._json


def backend_for(
    reach: ReachFlags, nodes: list[str] | None = None, *, kind: str = "", keeps: bool = True
) -> Backend:
    """Without a service, only the hosts that match `nodes` are reached."""
    if not reach.avoids_service and (address := running_service()):
        from fleetprof.cli.connection import connect

        return connect(address)
    from fleetprof.cli.direct.connection import Dialer

    every = reach.resolve()
    routes = [route for route in every if matches_any(route.node_id, nodes or ["*"])]
    if not routes:
        names = shorten(", ".join(route.node_id for route in every), 200)
        detail = f"--node matches none of the nodes that are reached: {names}."
        remedy = "With no service, another host needs --ssh, --pod, --docker or --slurm."
        raise RequestRefused(ErrorCode.UNKNOWN_NODE, detail, remedy)
    if routes[1:]:
        raise_open_file_limit()
    dialer = Dialer(with_census=kind in CENSUS_KINDS)
    cleanup.callback(dialer.close)
    for route in routes:
        dialer.connect(route)
    dialer.connections[0].wait_until_started()
    # The probes start meanwhile.
    from fleetprof.cli.direct.client import DirectClient
    from fleetprof.cli.direct.probes import Probes

    return DirectClient(Probes(dialer, may_add_containers=reach.yes), keeps=keeps)


def find_job(id: str) -> AnyJob:
    """Among the captures in the data folder, and then in the service."""
    prefix, address = checked_id(id), running_service()
    found = kept.find(prefix) if len(prefix) >= _SURE_PREFIX or not address else []
    if found[1:]:
        ids = shorten(", ".join(id_of(record) for _, record in found), 200)
        raise invalid_request(f"Several ids begin with {prefix}: {ids}.", "Give more of the id.")
    if found:
        from fleetprof.cli.direct.job import DirectJob

        return DirectJob(*found[0])
    if address:
        from fleetprof.cli.connection import connect

        return connect(address).find(prefix)
    detail = f"No profile or batch in {data_dir()} has the id {prefix}, and no service is running."
    remedy = "`fleetprof list` shows those that are kept. A service's results need that service."
    raise RequestRefused(ErrorCode.NOT_FOUND, detail, remedy)


def running_service() -> Address | None:
    try:
        address = find_address()
    except ServiceUnavailable:
        return None
    url = urlsplit(address.url)
    # A `fleetprof up` that was killed leaves its client.json behind.
    if address.from_file and url.port:
        try:
            socket.create_connection((url.hostname, url.port), timeout=5).close()
        except ConnectionRefusedError:
            return None
        except OSError:
            pass
    return address
