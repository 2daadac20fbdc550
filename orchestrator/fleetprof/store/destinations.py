"""The stored destinations, and the messages on their way to them."""

import json
import uuid
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, Json

from fleetprof.common.errors import FleetprofError, Problem
from fleetprof.model.codes import ErrorCode
from fleetprof.model.destinations import MAX_DESTINATIONS, Message
from fleetprof.store.named import NamedStore
from fleetprof.store.records import SLICE
from fleetprof.store.stored_record import Time, decode_hash, to_time

# For each destination.
_MAX_WAITING = 1000
_ANSWERS_AT_ONCE = 4


class Receiver(BaseModel):
    """How a destination is reached. It holds the secrets."""

    name: str
    format: str
    url: str = Field(repr=False)
    secret: str | None = Field(repr=False)
    # The address that its admin used for the API. Links begin with it, unless --public-url is set.
    site: str

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]


class StoredDestination(BaseModel):
    """A destination's hash. Only Lua reads `not_before` (its lease or pause) and `write`."""

    receiver: Json[Receiver] = Field(alias="spec")
    updated: Time
    by: str
    delivered_at: Time | None = None
    # Of the last attempt.
    failure: Json[Problem] | None = None
    # When a message was last given up.
    lost_at: Time | None = None
    # These two are not in the hash. The time is from Redis's clock.
    waiting: int
    read_at: Time


class Awaited(NamedTuple):
    """A capture whose answer is to be sent."""

    id: str
    # `rule:NAME` or `recorder:NAME`.
    source: str
    stored: str


class Delivery(NamedTuple):
    receiver: Receiver
    id: str
    message: Message
    waited_seconds: float


class Attempt(NamedTuple):
    failure: Problem | None = None
    # The destination gets nothing for so long.
    pause: float = 0.0
    # None if the message is not to be sent again.
    retry_in: float | None = None


class DestinationStore(NamedStore):
    noun, limit = "destination", MAX_DESTINATIONS

    async def read(self) -> dict[str, StoredDestination]:
        now, found = await self._database.run("read_destinations")
        return {
            name.decode(): StoredDestination(**decode_hash(fields), waiting=waiting, read_at=now)
            for name, fields, waiting in sorted(found)
        }

    async def require(self, names: Sequence[str], owner: str) -> None:
        """Refuses a `notify` that names an unknown destination."""
        if names and (unknown := set(names) - (await self.read()).keys()):
            raise FleetprofError(
                ErrorCode.INVALID_REQUEST,
                f"{owner}`notify`: no destination is named {min(unknown)}.",
                "Add it with `fleetprof destinations add`.",
            )

    async def put(self, receiver: Receiver, by: str, *, replace: bool) -> None:
        text, detail = receiver.model_dump_json(), f"{receiver.format} at {receiver.host}"
        await self._put(receiver.name, text, by, detail, replace=replace, write=uuid.uuid4().hex)

    async def await_answer(self, id: str, source: str, destinations: Sequence[str]) -> None:
        if destinations:
            awaited = json.dumps({"id": id, "source": source, "destinations": destinations})
            await self._database.run("await_answer", id=id, awaited=awaited)

    async def take_answers(self, lease: float) -> list[Awaited]:
        found = await self._database.run("take_answers", limit=SLICE, at_once=_ANSWERS_AT_ONCE, lease=lease)
        entries = {stored.decode(): json.loads(stored) for stored in found}
        return [Awaited(entry["id"], entry["source"], stored) for stored, entry in entries.items()]

    async def queue(self, awaited: Awaited, message: Message) -> None:
        await self._database.run(
            "queue_message",
            awaited=awaited.stored,
            id=awaited.id,
            message=message.model_dump_json(),
            max_waiting=_MAX_WAITING,
        )

    async def take_messages(self, lease: float) -> list[Delivery]:
        deliveries = []
        for spec, id, stored, now in await self._database.run("take_messages", lease=lease):
            entry = json.loads(stored)
            waited = (to_time(now) - to_time(entry["queued"])).total_seconds()
            message = Message.model_validate_json(entry["message"])
            deliveries.append(Delivery(Receiver.model_validate_json(spec), id.decode(), message, waited))
        return deliveries

    async def end_attempt(self, receiver: Receiver, id: str | None, attempt: Attempt) -> None:
        await self._database.run(
            "end_attempt",
            name=receiver.name,
            spec=receiver.model_dump_json(),
            id=id,
            failure=attempt.failure and json.dumps(vars(attempt.failure)),
            pause=attempt.pause,
            retry_in=attempt.retry_in,
        )
