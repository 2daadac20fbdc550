"""`Client` with what fleetprof's own commands need beyond the public methods."""

from typing import Any

from fleetprof.client import flows
from fleetprof.client.clients import Client
from fleetprof.client.config import Address
from fleetprof.client.flows import Json
from fleetprof.client.jobs import Batch, Job
from fleetprof.client.session import RETRY_SECONDS, TIMEOUT_SECONDS, Session


class InternalClient(Client):
    """Reaches every route, and returns JSON as the API sent it, with fields that our models don't know."""

    def __init__(
        self, address: Address, timeout: float = TIMEOUT_SECONDS, retry_for: float = RETRY_SECONDS
    ) -> None:
        self._session = Session(address, timeout, retry_for)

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
        """Refreshes the job as soon as it ends, or after `seconds`."""
        job._json = self._session.run(flows.poll(self._api, job._json, seconds))


def record_json(job: Job | Batch) -> Json:
    """The job's record as the API last sent it."""
    return job._json
