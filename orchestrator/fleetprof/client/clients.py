"""`Client` and `AsyncClient`."""

import os
from typing import Self, Unpack

from fleetprof.client import flows
from fleetprof.client.config import find_address
from fleetprof.client.jobs import AsyncBatch, AsyncJob, Batch, Job
from fleetprof.client.options import BatchOptions, ProfileOptions, batch_body, request_body
from fleetprof.client.queries import Queries
from fleetprof.client.session import (
    RETRY_SECONDS,
    TIMEOUT_SECONDS,
    AsyncSession,
    Session,
    awaitable,
    blocking,
)


class Client(Queries):
    """Without arguments it uses FLEETPROF_URL and FLEETPROF_TOKEN, else the client.json of `fleetprof up`.

    `timeout` is for one reply. A service that has gone away is tried again for `retry_for` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: float = TIMEOUT_SECONDS,
        retry_for: float = RETRY_SECONDS,
    ) -> None:
        self._session = Session(find_address(url, token, ca_file), timeout, retry_for)
        self._api = self._session.api

    def submit(self, kind: str = "cpu", **options: Unpack[ProfileOptions]) -> Job:
        """Returns at once."""
        flow = flows.submit(
            self._api, "profiles", request_body(kind, options), options.get("idempotency_key")
        )
        return Job(self._session, self._session.run(flow))

    def submit_batch(self, kind: str = "cpu", **options: Unpack[BatchOptions]) -> Batch:
        """Returns at once. Give `targets`, or any of `match`, `labels` and `nodes`."""
        flow = flows.submit(self._api, "batches", batch_body(kind, options), options.get("idempotency_key"))
        return Batch(self._session, self._session.run(flow))

    def get(self, id: str) -> Job | Batch:
        record = self._session.run(flows.find(self._api, id))
        return (Job if "profiling_id" in record else Batch)(self._session, record)

    profiles = blocking(Queries._profiles)
    batches = blocking(Queries._batches)
    nodes = blocking(Queries._nodes)
    workers = blocking(Queries._workers)
    health = blocking(Queries._health)
    rules = blocking(Queries._rules)
    apply_rules = blocking(Queries._apply_rules)
    processes = blocking(Queries._processes)
    dry_run = blocking(Queries._dry_run)
    doctor = blocking(Queries._doctor)
    diff = blocking(Queries._diff)
    save_diff = blocking(Queries._save_diff)

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Queries):
    """`Client` for asyncio, with the same arguments and methods."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: float = TIMEOUT_SECONDS,
        retry_for: float = RETRY_SECONDS,
    ) -> None:
        self._session = AsyncSession(find_address(url, token, ca_file), timeout, retry_for)
        self._api = self._session.api

    async def submit(self, kind: str = "cpu", **options: Unpack[ProfileOptions]) -> AsyncJob:
        """Returns at once."""
        flow = flows.submit(
            self._api, "profiles", request_body(kind, options), options.get("idempotency_key")
        )
        return AsyncJob(self._session, await self._session.run(flow))

    async def submit_batch(self, kind: str = "cpu", **options: Unpack[BatchOptions]) -> AsyncBatch:
        """Returns at once. Give `targets`, or any of `match`, `labels` and `nodes`."""
        flow = flows.submit(self._api, "batches", batch_body(kind, options), options.get("idempotency_key"))
        return AsyncBatch(self._session, await self._session.run(flow))

    async def get(self, id: str) -> AsyncJob | AsyncBatch:
        record = await self._session.run(flows.find(self._api, id))
        return (AsyncJob if "profiling_id" in record else AsyncBatch)(self._session, record)

    profiles = awaitable(Queries._profiles)
    batches = awaitable(Queries._batches)
    nodes = awaitable(Queries._nodes)
    workers = awaitable(Queries._workers)
    health = awaitable(Queries._health)
    rules = awaitable(Queries._rules)
    apply_rules = awaitable(Queries._apply_rules)
    processes = awaitable(Queries._processes)
    dry_run = awaitable(Queries._dry_run)
    doctor = awaitable(Queries._doctor)
    diff = awaitable(Queries._diff)
    save_diff = awaitable(Queries._save_diff)

    async def close(self) -> None:
        await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
