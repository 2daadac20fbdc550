"""Long polls. A waiting request holds no thread and no connection to Redis."""

import asyncio
import random
import time
from collections import defaultdict
from contextlib import suppress

from fleetprof.common.errors import FleetprofError
from fleetprof.store.records import Records
from fleetprof.store.stored_record import Stored

# Notifications only hasten a read that would happen anyway.
_REREAD_SECONDS = 5.0
_RECONNECT_SECONDS = 0.25
_OUTAGE_SECONDS = 30.0


class Waiters:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._waiting: dict[str, set[asyncio.Event]] = defaultdict(set)
        self._closing = False

    async def listen(self) -> None:
        while True:
            with suppress(FleetprofError):
                async for id in self._records.final_ids():
                    # What was announced before the subscription began has been missed.
                    self._wake(id)
            await asyncio.sleep(_RECONNECT_SECONDS)

    def close(self) -> None:
        """Answers every long poll now, so that its client moves to another API."""
        self._closing = True
        self._wake(None)

    def _wake(self, id: str | None) -> None:
        for events in [self._waiting.get(id, set())] if id else self._waiting.values():
            for event in events:
                event.set()

    async def until_final(self, id: str, seconds: float, *, patient: bool = False) -> Stored | None:
        """The record once it is final, or as it stands when the time is up. None if there is none.

        `patient` outlasts a short outage of Redis, for a client that would ask for a new capture instead.
        """
        deadline = time.monotonic() + seconds
        woken = asyncio.Event()
        self._waiting[id].add(woken)
        try:
            while True:
                woken.clear()
                record = await (self._read_patiently(id) if patient else self._records.get(id))
                left = deadline - time.monotonic()
                if record is None or record.is_final or left <= 0 or self._closing:
                    return record
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left, _REREAD_SECONDS * random.uniform(1, 2))):
                        await woken.wait()
        finally:
            self._waiting[id].discard(woken)
            if not self._waiting[id]:
                del self._waiting[id]

    async def _read_patiently(self, id: str) -> Stored | None:
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while time.monotonic() < deadline and not self._closing:
            with suppress(FleetprofError):
                return await self._records.get(id)
            await asyncio.sleep(_RECONNECT_SECONDS)
        return await self._records.get(id)
