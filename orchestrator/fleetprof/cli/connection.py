"""The command line's client of a service."""

from typing import Any

from fleetprof.cli.output import terminal
from fleetprof.cli.signals import cleanup
from fleetprof.client import flows
from fleetprof.client.clients import Client
from fleetprof.client.config import Address, find_address
from fleetprof.client.jobs import Batch, BlockingHandle
from fleetprof.client.plain import Json
from fleetprof.client.session import RETRY_SECONDS, TIMEOUT_SECONDS, Session
from fleetprof.common.errors import FleetprofError
from fleetprof.model.records import BatchRecord, ProfileRecord


class ServiceJob(BlockingHandle):
    """A profile or a batch of a service."""

    is_kept = True

    @property
    def record(self) -> ProfileRecord | BatchRecord:
        if "counts" in self._json:
            return flows.parse(BatchRecord, self._json)
        return flows.parse(ProfileRecord, self._json)

    def poll(self, seconds: float) -> None:
        self._session.run(self._poll(seconds))

    def jobs(self) -> list["ServiceJob"]:
        return [ServiceJob(self._session, job._json) for job in Batch(self._session, self._json).jobs()]


class CliClient(Client):
    """Reaches every route, and returns JSON as the API sent it. It tells the user when it retries."""

    def __init__(
        self,
        address: Address,
        timeout: float = TIMEOUT_SECONDS,
        retry_for: float = RETRY_SECONDS,
    ) -> None:
        self._session = Session(address, timeout, retry_for)
        self._api = self._session.api
        self._api.on_retry = self._note_retry
        self._last_retry_code = ""

    def json(self, method: str, path: str, params: Json | None = None, **options: Any) -> Any:
        """The `options` are those of `Api.call`."""
        return self._session.run(self._api.json(method, path, params, **options))

    def call(self, method: str, path: str, params: Json | None = None, **options: Any) -> bytes:
        return self._session.run(self._api.call(method, path, params, **options)).content

    def list_all(self, path: str, params: Json, limit: int | None = None) -> Json:
        return self._session.run(flows.list_all(self._api, path, params, limit))

    def dry_run_json(self, kind: str, options: Json) -> Json:
        return self._session.run(self._dry_run_json(kind, options))

    def start(self, kind: str, options: Json, *, is_batch: bool) -> ServiceJob:
        job = (self.submit_batch if is_batch else self.submit)(kind, **options)
        return ServiceJob(self._session, job._json)

    def find(self, id: str) -> ServiceJob:
        return ServiceJob(self._session, self._session.run(flows.find(self._api, id)))

    def list_processes(self, params: Json, limit: int | None) -> Json:
        return self.list_all("/processes", params, limit)

    def diagnose(self, node_id: str | None, pid: int | None) -> Json:
        diagnosis: Json = self.json("GET", "/doctor", {"node_id": node_id, "pid": pid})
        return diagnosis

    def max_duration(self) -> float:
        return float(self.json("GET", "/service")["limits"]["max_duration"])

    def _note_retry(self, error: FleetprofError) -> None:
        if self._api.has_answered and error.code != self._last_retry_code:
            terminal.note(f"{error.detail} Trying again.", "yellow")
            self._last_retry_code = error.code


def connect(address: Address | None = None) -> CliClient:
    """A client that stays open until the command ends."""
    return cleanup.enter_context(CliClient(address or find_address()))
