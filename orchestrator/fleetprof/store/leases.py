"""A worker's side of the store: taking jobs, keeping them leased, and storing how they ended."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import redis
from rq.utils import now, utcformat

from fleetprof.agent_client import Endpoint
from fleetprof.model.nodes import Registration
from fleetprof.store import keys, scripts
from fleetprof.store.connection import check_format
from fleetprof.store.jobs import is_capture
from fleetprof.store.nodes import endpoint_of
from fleetprof.store.stored_record import Outcome, Stored, label_terms

log = logging.getLogger(__name__)

SLICE = 200


class Route(NamedTuple):
    """A leased capture, and where its node's agent is now."""

    record: Stored
    endpoint: Endpoint | None
    age_seconds: float


class Claim(NamedTuple):
    route: Route
    # False where someone has changed the job to name something else.
    job_is_ours: bool


@dataclass
class Ending:
    profiling_id: str
    status: str
    outcome: Outcome
    result: bytes = b""
    started_at: float = 0.0


class Leases:
    def __init__(self, connection: redis.Redis, worker: str, lease_seconds: float) -> None:
        self._redis, self._worker, self._lease_seconds = connection, worker, lease_seconds
        self._script = connection.register_script(scripts.SOURCE)

    def _run(self, operation: str, *blobs: bytes, **request: Any) -> Any:
        request.update(worker=self._worker, lease=self._lease_seconds)
        with scripts.translated_errors():
            return self._script(args=scripts.arguments(operation, request, *blobs))

    def check(self) -> None:
        with scripts.translated_errors():
            found: Any = self._redis.get(keys.FORMAT)
        check_format(found)

    def claim(self, singles: int, members: int) -> list[Claim]:
        """Up to `singles` single requests, then batch members until there are `members` in all."""
        queues = [[keys.SINGLE_QUEUE, singles], [keys.BATCH_QUEUE, members]]
        claims = []
        for id, flat, route in self._run("claim", queues=queues, started_at=utcformat(now())):
            if route:
                job = dict(zip(flat[::2], flat[1::2], strict=True))
                claims.append(Claim(_route(route), is_capture(id.decode(), job)))
            else:
                log.warning(
                    "refused job %s, which is not one of fleetprof's captures", id.decode(errors="replace")
                )
        return claims

    def reroute(self, captures: Sequence[tuple[str, str]]) -> list[Route | None]:
        """Takes ids, each with the instance that last answered from its node. None for a lost lease."""
        return [_route(route) if route else None for route in self._run("reroute", captures=captures)]

    def renew(self, ids: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Each id with its state: held, cancel, lost or deleted."""
        for start in range(0, len(ids), 5 * SLICE):
            some = ids[start : start + 5 * SLICE]
            yield from zip(some, (state.decode() for state in self._run("renew", ids=some)), strict=True)

    def finish(self, endings: Sequence[Ending]) -> list[bool]:
        """For each, whether the record is now final or gone, so that the agent may drop its copy."""
        described = [
            {
                "id": ending.profiling_id,
                "status": ending.status,
                "outcome": ending.outcome.model_dump_json(exclude_defaults=True),
                "terms": label_terms(ending.outcome.process.labels) if ending.outcome.process else [],
                **({"started": f"{ending.started_at * 1e6:.0f}"} if ending.started_at else {}),
            }
            for ending in endings
        ]
        return [bool(done) for done in self._run("finish", *(e.result for e in endings), endings=described)]

    def hand_back(self, ids: Sequence[str]) -> None:
        for end in range(len(ids), 0, -SLICE):
            self._run("hand_back", ids=ids[max(end - SLICE, 0) : end])

    def say_full(self) -> None:
        """For the length of a lease, what waits in the queue doesn't time out."""
        self._run("say_full")

    def requeue_expired(self) -> None:
        while self._run("requeue_expired", limit=SLICE) == SLICE:
            pass

    def announcements(self) -> Iterator[str]:
        """Empty when there may be new jobs, else the id of a capture that may have been cancelled."""
        with scripts.translated_errors(), self._redis.pubsub() as channel:
            channel.subscribe(keys.WORK_CHANNEL)
            while True:
                if message := channel.get_message(timeout=5):
                    yield message["data"].decode(errors="replace") if message["type"] == "message" else ""
                else:
                    # Only writing shows that the other end of an idle connection has gone.
                    channel.ping()


def _route(reply: list[Any]) -> Route:
    stored, registration, age = reply
    record = Stored.parse(stored)
    endpoint = _endpoint(record.fields["node"], registration) if registration else None
    return Route(record, endpoint, int(age) / 1e6)


@lru_cache(maxsize=4096)
def _endpoint(node_id: str, registration: bytes) -> Endpoint:
    return endpoint_of(node_id, Registration.model_validate_json(registration))
