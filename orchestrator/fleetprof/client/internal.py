"""`Client` with what fleetprof's own commands need beyond the public methods."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from fleetprof.client import flows
from fleetprof.client.clients import Client
from fleetprof.client.config import Address
from fleetprof.client.flows import Json
from fleetprof.client.jobs import Batch, Job
from fleetprof.client.options import batch_body, request_body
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

    def submit_series(
        self,
        kind: str,
        options: Json,
        *,
        batch: bool,
        count: int,
        interval: float,
        on_warnings: Callable[[list[Json]], None],
    ) -> Iterator[Job | Batch]:
        """Captures the same processes `count` times, and yields each capture as soon as it is submitted.

        It stops after one that failed or was cancelled. `on_warnings` gets those from drawing a sample.
        """
        body = (batch_body if batch else request_body)(kind, options)
        if count > 1 and body.get("sample"):
            # The API draws a new sample for each request, so draw one here and name its targets.
            drawn = self.dry_run_json(kind, options)
            if items := drawn["items"]:
                on_warnings(drawn["warnings"])
                targets = [{key: item[key] for key in ("node_id", "pid", "process_key")} for item in items]
                body = {**body, "selector": None, "sample": None, "targets": targets}
        for number in range(1, count + 1):
            record = self._session.run(flows.submit(self._api, "batches" if batch else "profiles", body))
            job = (Batch if batch else Job)(self._session, record)
            yield job
            ended = self._session.run(flows.until_final(self._api, job._json))
            if ended["status"] != "finished" or number == count:
                return
            time.sleep(interval)


def record_json(job: Job | Batch) -> Json:
    """The job's record as the API last sent it."""
    return job._json
