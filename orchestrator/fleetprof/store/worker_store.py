"""The worker's side of the store: claiming jobs, renewing their leases, and storing their outcomes."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, cast

import redis
from rq.utils import now, utcformat

from fleetprof.agent_client import Endpoint
from fleetprof.model.health import Vitals
from fleetprof.model.nodes import Registration
from fleetprof.store import keys, scripts
from fleetprof.store.connection import QUIET_SECONDS, PrimaryWatch, check_format
from fleetprof.store.health import pack_vitals
from fleetprof.store.jobs import is_capture
from fleetprof.store.nodes import endpoint_of
from fleetprof.store.records import SLICE
from fleetprof.store.stored_record import Outcome, StoredRecord, as_dict, label_terms

log = logging.getLogger(__name__)

_REPLICA_WAIT_MILLISECONDS = 20
# A write that leaves nothing behind. It removes first, so that it works on a full Redis.
_TOUCH = "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], '') redis.call('DEL', KEYS[1])"


class LeasedCapture(NamedTuple):
    record: StoredRecord
    # The current agent of its node. None if the node is no longer registered.
    endpoint: Endpoint | None
    age_seconds: float
    # False if something other than fleetprof has changed or deleted its RQ job.
    job_is_ours: bool = True


@dataclass
class Completion:
    profiling_id: str
    status: str
    outcome: Outcome
    result: bytes = b""
    started_at: float = 0.0


class WorkerStore:
    def __init__(self, connection: redis.Redis, worker: str, lease_seconds: float) -> None:
        self._redis, self._worker, self._lease_seconds = connection, worker, lease_seconds
        self._script = connection.register_script(scripts.SOURCE)
        self._primary = PrimaryWatch(connection.connection_pool)

    @contextmanager
    def _on_primary(self) -> Iterator[None]:
        with scripts.translated_errors():
            try:
                yield
            except redis.ResponseError as error:
                if scripts.is_from_replica(error):
                    # After a failover, the same name or proxy leads new connections to the new primary.
                    self._primary.demotions += 1
                    self._redis.connection_pool.disconnect(inuse_connections=False)
                raise

    def _run(self, operation: str, *blobs: bytes, **request: Any) -> Any:
        request.update(worker=self._worker, lease=self._lease_seconds)
        with self._on_primary():
            return self._script(args=scripts.arguments(operation, request, *blobs))

    def follow_primary(self) -> None:
        """Moves to the primary that the Sentinels name. If none answers, open connections still work."""
        if self._primary.take_turn():
            with suppress(redis.RedisError):
                cast(Any, self._redis.connection_pool).get_master_address()
                self._primary.answered()

    def check(self) -> None:
        """Raises unless Redis accepts writes, and holds data that this version can read."""
        with self._on_primary():
            check_format("store", cast(Any, self._redis.get(keys.FORMAT)))
            self._redis.delete(keys.WRITE_PROBE)

    def report_vitals(self, vitals: Vitals, stopped_by: str | None = None) -> None:
        """A worker's last report says what stopped it."""
        self._run("report_part", pack_vitals(vitals), name=f"worker:{self._worker}", stopped_by=stopped_by)

    def claim(self, singles: int, members: int) -> list[LeasedCapture]:
        """Claims up to `singles` single requests, then batch members until it has `members` in total."""
        queues = [[keys.SINGLE_QUEUE, singles], [keys.BATCH_QUEUE, members]]
        claims = []
        for id, job, reply in self._run("claim", queues=queues, started_at=utcformat(now())):
            if reply:
                claims.append(_leased(reply, job_is_ours=is_capture(id.decode(), as_dict(job))))
            else:
                log.warning(
                    "refused job %s, which is not one of fleetprof's captures", id.decode(errors="replace")
                )
        return claims

    def refresh(self, captures: Sequence[tuple[str, str, str]]) -> list[LeasedCapture | None]:
        """Takes ids, each with the agent instance that answered a ping, and the one that handed it back.

        Returns None for a lost lease.
        """
        return [_leased(reply) if reply else None for reply in self._run("refresh", captures=captures)]

    def renew(self, ids: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Yields each id with its state: held, cancel, lost or deleted."""
        for start in range(0, len(ids), 5 * SLICE):
            some = ids[start : start + 5 * SLICE]
            yield from zip(some, (state.decode() for state in self._run("renew", ids=some)), strict=True)

    def finish(self, completions: Sequence[Completion]) -> list[bool]:
        """Returns for each whether its record is now final or deleted, so the agent may drop its copy."""
        described = [
            {
                "id": completion.profiling_id,
                "status": completion.status,
                "outcome": completion.outcome.model_dump_json(exclude_defaults=True),
                "terms": label_terms(completion.outcome.process.labels) if completion.outcome.process else [],
                **({"started": f"{completion.started_at * 1e6:.0f}"} if completion.started_at else {}),
            }
            for completion in completions
        ]
        done = self._run("finish", *(each.result for each in completions), completions=described)
        return list(map(bool, done))

    def settled(self, ids: Sequence[str]) -> set[str]:
        """Those whose record is still final or deleted. A crash or a failover can undo an outcome."""
        slices = (ids[start : start + 5 * SLICE] for start in range(0, len(ids), 5 * SLICE))
        return {id.decode() for some in slices for id in self._run("settled", ids=some)}

    def is_replicated(self) -> bool:
        """Under Sentinel, whether a replica has all that was stored so far. Otherwise True."""
        if not self._primary.has_sentinels:
            return True
        with self._on_primary(), self._redis.pipeline(transaction=False) as pipeline:
            # WAIT covers everything up to its own connection's last write.
            cast(Any, pipeline).eval(_TOUCH, 1, keys.WRITE_PROBE).wait(1, _REPLICA_WAIT_MILLISECONDS)
            return bool(pipeline.execute()[-1])

    def hand_back(self, ids: Sequence[str]) -> None:
        for end in range(len(ids), 0, -SLICE):
            self._run("hand_back", ids=ids[max(end - SLICE, 0) : end])

    def mark_full(self) -> None:
        """Keeps queued captures from timing out, for the length of one lease."""
        self._run("mark_full")

    def requeue_expired(self) -> None:
        while self._run("requeue_expired", limit=SLICE) == SLICE:
            pass

    def announcements(self) -> Iterator[str]:
        """Yields the messages of `WORK_CHANNEL`. Ends if the primary moves or goes silent."""
        with scripts.translated_errors(), self._redis.pubsub() as channel:
            channel.subscribe(keys.WORK_CHANNEL)
            epoch, has_pinged = self._primary.epoch, False
            while epoch == self._primary.epoch:
                if message := channel.get_message(timeout=QUIET_SECONDS):
                    yield message["data"].decode(errors="replace") if message["type"] == "message" else ""
                elif has_pinged:
                    return
                if has_pinged := not message:
                    channel.ping()


def _leased(reply: list[Any], *, job_is_ours: bool = True) -> LeasedCapture:
    stored, registration, age = reply
    record = StoredRecord.parse(stored)
    endpoint = _endpoint(record.node, registration) if registration else None
    return LeasedCapture(record, endpoint, int(age) / 1e6, job_is_ours)


@lru_cache(maxsize=4096)
def _endpoint(node_id: str, registration: bytes) -> Endpoint:
    return endpoint_of(node_id, Registration.model_validate_json(registration))
