"""Lists, adds, changes, tests and deletes destinations on behalf of a caller."""

import base64
import secrets
import uuid
from datetime import UTC, datetime, timedelta

from fleetprof.api.auth.callers import Caller
from fleetprof.api.named import NamedManager
from fleetprof.api.notifications import sender
from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import plural
from fleetprof.model.codes import ErrorCode, HealthCode
from fleetprof.model.destinations import (
    SECRET_PREFIX,
    Answer,
    Destination,
    DestinationChange,
    DestinationSpec,
    DestinationState,
    Message,
    NewDestination,
)
from fleetprof.model.recorders import RecorderSpec
from fleetprof.model.rules import RuleSpec
from fleetprof.store.destinations import Delivery, DestinationStore, Receiver, StoredDestination
from fleetprof.store.recorders import RecorderStore
from fleetprof.store.rules import RuleStore

_LOSS_SHOWN = timedelta(days=1)


class DestinationManager(NamedManager[DestinationSpec, Destination]):
    _store: DestinationStore
    _health_code = HealthCode.DELIVERY_FAILING

    def __init__(
        self, store: DestinationStore, rules: RuleStore, recorders: RecorderStore, site: str
    ) -> None:
        self._store, self._rules, self._recorders, self._site = store, rules, recorders, site

    async def visible(self, caller: Caller, name: str | None = None) -> list[Destination]:
        stored = {} if caller.token.labels else await self._store.read()
        return [_as_shown(each) for each in stored.values() if name in (None, each.receiver.name)]

    async def put(self, caller: Caller, spec: DestinationSpec, *, site: str, replace: bool) -> NewDestination:
        earlier = (await self._store.read()).get(spec.name)
        secret, generated = spec.secret or (earlier.receiver.secret if earlier else None), None
        if spec.format == "webhook" and not secret:
            secret = generated = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
        receiver = Receiver(name=spec.name, format=spec.format, url=spec.url, secret=secret, site=site)
        await self._store.put(receiver, caller.name, replace=replace)
        return NewDestination(**dict(_as_shown(await self._stored(spec.name))), secret=generated)

    async def change(self, caller: Caller, name: str, change: DestinationChange) -> NewDestination:
        stored = await self._stored(name)
        now = stored.receiver.model_copy(update=change.model_dump(exclude_none=True))
        if now == stored.receiver:
            # Storing it would clear a failure that nothing has repaired.
            return NewDestination(**dict(_as_shown(stored)))
        spec = DestinationSpec(name=name, url=now.url, format=now.format)
        return await self.put(caller, spec, site=now.site, replace=True)

    async def test(self, caller: Caller, name: str) -> Destination:
        """Tries once, and raises if that fails."""
        receiver = (await self._stored(name)).receiver
        answer = Answer(
            headline=f"This is a test of the destination {name}, sent by {caller.name}.", url="/rules"
        )
        message = Message(type="destination.test", timestamp=datetime.now(UTC), data=answer)
        attempt = await sender.send(Delivery(receiver, str(uuid.uuid4()), message, 0), self._site)
        await self._store.end_attempt(receiver, None, attempt)
        if attempt.failure:
            raise FleetprofError(**vars(attempt.failure))
        return _as_shown(await self._stored(name))

    async def delete(self, caller: Caller, name: str) -> None:
        users: list[tuple[str, RuleSpec | RecorderSpec | None]] = [
            *(("rule", each.spec) for each in await self._rules.read()),
            *(("recorder", each.spec) for each in await self._recorders.read()),
        ]
        for noun, spec in users:
            if spec and name in spec.notify:
                detail = f"The {noun} {spec.name} sends its answers to {name}."
                remedy = f"Take it out of that {noun}'s `notify` first."
                raise FleetprofError(ErrorCode.INVALID_REQUEST, detail, remedy)
        await super().delete(caller, name)

    async def _stored(self, name: str) -> StoredDestination:
        if stored := (await self._store.read()).get(name):
            return stored
        raise self._store.not_found(name)


def _as_shown(stored: StoredDestination) -> Destination:
    sentences = [stored.failure.detail] if stored.failure else []
    if stored.failure and stored.waiting:
        sentences.append(f"{plural(stored.waiting, 'message')} will be sent again.")
    if stored.lost_at and stored.read_at - stored.lost_at < _LOSS_SHOWN:
        sentences.append(f"A message was given up at {stored.lost_at:%H:%M} UTC.")
    remedy = (
        stored.failure.remedy if stored.failure else "`fleetprof list --batches` and `list` have its result."
    )
    problem = (
        FleetprofError(ErrorCode.DELIVERY_FAILED, " ".join(sentences), remedy).problem if sentences else None
    )
    return Destination(
        name=stored.receiver.name,
        format=stored.receiver.format,
        host=stored.receiver.host,
        updated_at=stored.updated,
        updated_by=stored.by,
        state=DestinationState(waiting=stored.waiting, delivered_at=stored.delivered_at, problem=problem),
    )
