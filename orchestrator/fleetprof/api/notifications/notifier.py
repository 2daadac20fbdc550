"""Turns ended captures into messages, and sends those. Every API does both, under leases in Redis."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from fleetprof.api.notifications import sender
from fleetprof.api.notifications.messages import compose
from fleetprof.api.results.renderer import Renderer
from fleetprof.common.errors import FleetprofError
from fleetprof.store.destinations import Awaited, Delivery, DestinationStore
from fleetprof.store.records import Records

log = logging.getLogger(__name__)

Value = TypeVar("Value")

_PERIOD_SECONDS = 0.5
_LEASE_SECONDS = sender.TIMEOUT_SECONDS + 5


class Notifier:
    def __init__(self, store: DestinationStore, records: Records, renderer: Renderer, site: str) -> None:
        self._store, self._records, self._renderer, self._site = store, records, renderer, site
        self._has_progressed = asyncio.Event()
        # A large render can outlast its lease, and must not be begun again here meanwhile.
        self._composing: set[str] = set()

    async def run(self) -> None:
        """Each message has a task of its own, so a slow destination delays no other."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._has_progressed.clear()
                for awaited in await _logged(self._store.take_answers(_LEASE_SECONDS)) or ():
                    if awaited.id not in self._composing:
                        self._composing.add(awaited.id)
                        tasks.create_task(_logged(self._queue(awaited)))
                for delivery in await _logged(self._store.take_messages(_LEASE_SECONDS)) or ():
                    tasks.create_task(_logged(self._deliver(delivery)))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._has_progressed.wait(), _PERIOD_SECONDS)

    async def _queue(self, awaited: Awaited) -> None:
        try:
            message = await compose(awaited, await self._records.get(awaited.id), self._renderer)
            await self._store.queue(awaited, message)
        finally:
            self._composing.discard(awaited.id)
        self._has_progressed.set()

    async def _deliver(self, delivery: Delivery) -> None:
        attempt = await sender.send(delivery, self._site)
        if attempt.failure:
            then = "given up" if attempt.retry_in is None else "to be retried"
            log.warning("a message to %s is %s: %s", delivery.receiver.name, then, attempt.failure.detail)
        await self._store.end_attempt(delivery.receiver, delivery.id, attempt)
        self._has_progressed.set()


async def _logged(step: Awaitable[Value]) -> Value | None:
    """A step that fails is taken up again when its lease ends."""
    try:
        return await step
    except FleetprofError as error:
        log.debug("notifications are delayed: %s", error.detail)
    except Exception:
        log.exception("unexpected error in a notification")
    return None
