"""Long polls. A waiting request holds no thread and no connection to Redis."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from fleetprof.common.errors import FleetprofError
from fleetprof.store.records import Records
from fleetprof.store.stored_record import StoredRecord

# A record is read again at about this interval, in case a notification was lost.
_REREAD_SECONDS = 5.0
_RECONNECT_SECONDS = 0.25
_OUTAGE_SECONDS = 30.0


class LongPolls:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._waiting: dict[str, set[asyncio.Event]] = defaultdict(set)
        self._closing = False

    async def listen(self) -> None:
        while True:
            with suppress(FleetprofError):
                async for id in self._records.final_ids():
                    # None marks a new subscription. It wakes every poll, since messages may have been missed.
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

    async def until_final(
        self,
        id: str,
        seconds: float,
        *,
        retry: bool = False,
        check: Callable[[StoredRecord], object] | None = None,
    ) -> StoredRecord | None:
        """Returns the record once it is final or the time is up, or None if it doesn't exist.

        `retry` waits out a short outage of Redis. It is for clients that would capture again after an error.
        `check` is given the record before any wait, and may raise.
        """
        deadline = time.monotonic() + seconds
        changed = asyncio.Event()
        self._waiting[id].add(changed)
        try:
            while True:
                changed.clear()
                record = await self._read(id, _OUTAGE_SECONDS if retry else 0)
                left = deadline - time.monotonic()
                if record is None or record.is_final or left <= 0 or self._closing:
                    return record
                if check:
                    check(record)
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left, _REREAD_SECONDS * random.uniform(1, 2))):
                        await changed.wait()
        finally:
            self._waiting[id].discard(changed)
            if not self._waiting[id]:
                del self._waiting[id]

    async def _read(self, id: str, retry_seconds: float) -> StoredRecord | None:
        deadline = time.monotonic() + retry_seconds
        while time.monotonic() < deadline and not self._closing:
            with suppress(FleetprofError):
                return await self._records.get(id)
            await asyncio.sleep(_RECONNECT_SECONDS)
        return await self._records.get(id)
