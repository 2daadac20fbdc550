"""`Client` and `AsyncClient`."""

from typing import Self, Unpack

from fleetprof.client import flows
from fleetprof.client.base import BaseClient
from fleetprof.client.jobs import AsyncBatch, AsyncJob, Batch, Job
from fleetprof.client.options import BatchOptions, ProfileOptions, batch_body, request_body
from fleetprof.client.session import AsyncSession, Session, awaitable, blocking


class Client(BaseClient):
    """Without arguments it uses FLEETPROF_URL and FLEETPROF_TOKEN, else the client.json of `fleetprof up`.

    `timeout` is for one reply. If the service can't be reached, a call is retried for `retry_for` seconds.
    """

    _session_class = Session
    _session: Session

    def submit(self, kind: str = "cpu", **options: Unpack[ProfileOptions]) -> Job:
        """Starts a capture of one process, and returns without waiting for it."""
        flow = flows.submit(self._api, "profiles", request_body(kind, options))
        return Job(self._session, self._session.run(flow))

    def submit_batch(self, kind: str = "cpu", **options: Unpack[BatchOptions]) -> Batch:
        """Starts a batch without waiting for it. Give `targets`, or any of `match`, `labels` and `nodes`."""
        flow = flows.submit(self._api, "batches", batch_body(kind, options))
        return Batch(self._session, self._session.run(flow))

    def get(self, id: str) -> Job | Batch:
        record = self._session.run(flows.find(self._api, id))
        return (Job if "profiling_id" in record else Batch)(self._session, record)

    profiles = blocking(BaseClient._profiles)
    batches = blocking(BaseClient._batches)
    nodes = blocking(BaseClient._nodes)
    workers = blocking(BaseClient._workers)
    health = blocking(BaseClient._health)
    rules = blocking(BaseClient._rules)
    apply_rules = blocking(BaseClient._apply_rules)
    delete_rule = blocking(BaseClient._delete_rule)
    recorders = blocking(BaseClient._recorders)
    add_recorder = blocking(BaseClient._add_recorder)
    delete_recorder = blocking(BaseClient._delete_recorder)
    send_alert = blocking(BaseClient._send_alert)
    destinations = blocking(BaseClient._destinations)
    add_destination = blocking(BaseClient._add_destination)
    test_destination = blocking(BaseClient._test_destination)
    delete_destination = blocking(BaseClient._delete_destination)
    processes = blocking(BaseClient._processes)
    dry_run = blocking(BaseClient._dry_run)
    doctor = blocking(BaseClient._doctor)
    diff = blocking(BaseClient._diff)
    save_diff = blocking(BaseClient._save_diff)

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(BaseClient):
    """`Client` for asyncio, with the same arguments and methods."""

    _session_class = AsyncSession
    _session: AsyncSession

    async def submit(self, kind: str = "cpu", **options: Unpack[ProfileOptions]) -> AsyncJob:
        """Starts a capture of one process, and returns without waiting for it."""
        flow = flows.submit(self._api, "profiles", request_body(kind, options))
        return AsyncJob(self._session, await self._session.run(flow))

    async def submit_batch(self, kind: str = "cpu", **options: Unpack[BatchOptions]) -> AsyncBatch:
        """Starts a batch without waiting for it. Give `targets`, or any of `match`, `labels` and `nodes`."""
        flow = flows.submit(self._api, "batches", batch_body(kind, options))
        return AsyncBatch(self._session, await self._session.run(flow))

    async def get(self, id: str) -> AsyncJob | AsyncBatch:
        record = await self._session.run(flows.find(self._api, id))
        return (AsyncJob if "profiling_id" in record else AsyncBatch)(self._session, record)

    profiles = awaitable(BaseClient._profiles)
    batches = awaitable(BaseClient._batches)
    nodes = awaitable(BaseClient._nodes)
    workers = awaitable(BaseClient._workers)
    health = awaitable(BaseClient._health)
    rules = awaitable(BaseClient._rules)
    apply_rules = awaitable(BaseClient._apply_rules)
    delete_rule = awaitable(BaseClient._delete_rule)
    recorders = awaitable(BaseClient._recorders)
    add_recorder = awaitable(BaseClient._add_recorder)
    delete_recorder = awaitable(BaseClient._delete_recorder)
    send_alert = awaitable(BaseClient._send_alert)
    destinations = awaitable(BaseClient._destinations)
    add_destination = awaitable(BaseClient._add_destination)
    test_destination = awaitable(BaseClient._test_destination)
    delete_destination = awaitable(BaseClient._delete_destination)
    processes = awaitable(BaseClient._processes)
    dry_run = awaitable(BaseClient._dry_run)
    doctor = awaitable(BaseClient._doctor)
    diff = awaitable(BaseClient._diff)
    save_diff = awaitable(BaseClient._save_diff)

    async def close(self) -> None:
        await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
