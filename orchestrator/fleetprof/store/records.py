"""Records and results, as the API uses them."""

import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.requests import Retention
from fleetprof.store import keys
from fleetprof.store.audit import audit_entry
from fleetprof.store.connection import Database
from fleetprof.store.jobs import job_fields
from fleetprof.store.stored_record import (
    Outcome,
    Spec,
    StoredRecord,
    label_terms,
    parse_if_found,
    place_of,
    to_microseconds,
)

# The most records that one operation handles, so that it never blocks Redis for long.
SLICE = 200
_SCAN = 2000
_FORGET_NODES_AFTER_SECONDS = 86400
_CHECK_WORKER = "Check that a worker is running (`fleetprof health`), then submit it again."
# The error for a capture that no worker holds at its deadline, by its status.
_TIMEOUTS = {
    "queued": FleetprofError(ErrorCode.START_TIMEOUT, "No worker took this capture in time.", _CHECK_WORKER),
    "running": FleetprofError(
        ErrorCode.RESULT_LOST,
        "The worker that held this capture stopped, and no other worker took it over in time.",
        _CHECK_WORKER,
    ),
}


class StoreLimits(BaseModel, from_attributes=True):
    """The API's settings of the same names."""

    max_queued: int
    start_timeout: float
    retention: float
    store_budget_bytes: int
    disable_captures: bool


class Idempotency(NamedTuple):
    # Includes the token's name.
    key: str
    fingerprint: str


class Records:
    def __init__(self, database: Database, limits: StoreLimits) -> None:
        self._database, self._limits = database, limits

    def new_record(self, spec: Spec, retention: Retention | None, **fields: str) -> dict[str, Any]:
        """The arguments from which Lua creates a record."""
        if retention:
            # Groups are per token, so that one caller can't push out another's results.
            fields.update(group=f"{spec.submitted_by}:{retention.group}", keep=str(retention.keep))
        place = "member" if fields.get("queue") == keys.BATCH_QUEUE else "alone"
        terms = ["all", place, f"kind={spec.kind}"]
        tags = [f"tag={key}={value}" for key, value in spec.options["tags"].items()]
        return {
            "id": str(uuid.uuid4()),
            "terms": [*terms, *tags, *label_terms(spec.node_labels)],
            "fields": {
                "spec": spec.model_dump_json(exclude_defaults=True),
                "start_timeout": self._limits.start_timeout,
                "retention": self._limits.retention,
                **fields,
            },
        }

    def new_capture(
        self, spec: Spec, node_id: str, queue: str, retention: Retention | None = None, note: str = ""
    ) -> dict[str, Any]:
        record = self.new_record(spec, retention, node=node_id, queue=queue)
        record["terms"].append(f"node={node_id}")
        entry = audit_entry(
            spec.submitted_by,
            "capture",
            record["id"],
            kind=spec.kind,
            node_id=node_id,
            pid=spec.pid,
            detail=note,
        )
        return {**record, "job": job_fields(record["id"], queue), "audit": entry}

    def admission(self, idempotency: Idempotency | None) -> dict[str, Any]:
        return {
            "max_queued": self._limits.max_queued,
            "budget": self._limits.store_budget_bytes,
            "captures_off": self._limits.disable_captures,
            "idempotency_key": idempotency and idempotency.key,
            "fingerprint": idempotency and idempotency.fingerprint,
        }

    async def submit(
        self, spec: Spec, node_id: str, retention: Retention | None, idempotency: Idempotency | None
    ) -> StoredRecord:
        capture = self.new_capture(spec, node_id, keys.SINGLE_QUEUE, retention, spec.process_key or "")
        return StoredRecord.parse(
            await self._database.run("submit", **capture, **self.admission(idempotency))
        )

    async def replay(self, idempotency: Idempotency) -> StoredRecord | None:
        return parse_if_found(await self._database.run("replay", **self.admission(idempotency)))

    async def get(self, id: str) -> StoredRecord | None:
        return parse_if_found([id, await self._database.command("HGETALL", keys.RECORD + id)])

    async def starting_with(self, prefix: str) -> AsyncGenerator[StoredRecord, None]:
        """The profiles and batches whose id has this prefix. It scans the indexes, one slice at a time."""
        for type in ("profile", "batch"):
            cursor = 0
            while True:
                cursor, found = await self._database.command(
                    "ZSCAN", f"{keys.INDEX}{type}:all", cursor, "MATCH", f"*:{prefix}*", "COUNT", _SCAN
                )
                for position, _ in found:
                    if record := await self.get(position.decode().partition(":")[2]):
                        yield record
                if not cursor:
                    break

    async def result(self, id: str) -> bytes | None:
        packed: bytes | None = await self._database.command("GET", keys.RESULT + id)
        return packed

    async def cancel(self, id: str, by: str) -> StoredRecord | None:
        record = parse_if_found(
            await self._database.run("cancel", id=id, audit=audit_entry(by, "cancel", id))
        )
        if record is None or record.type != "batch" or record.is_final:
            return record
        for offset in range(0, record.members, SLICE):
            await self._database.run("cancel_members", id=id, offset=offset, limit=SLICE)
        return await self.get(id)

    async def delete(self, id: str, by: str) -> None:
        await self._database.run("delete", id=id, audit=audit_entry(by, "delete", id))
        while await self._database.run("remove_orphans", limit=SLICE):
            pass

    async def switch_captures(self, enabled: bool, by: str) -> None:
        entry = audit_entry(by, "captures_on" if enabled else "captures_off")
        await self._database.run("switch_captures", enabled=enabled, by=by, audit=entry)

    async def require_captures_on(self) -> None:
        await self._database.run("require_captures_on", **self.admission(None))

    async def captures_enabled(self) -> bool:
        return not (
            self._limits.disable_captures or await self._database.command("EXISTS", keys.CAPTURES_OFF)
        )

    async def pin(self, id: str, pinned: bool) -> StoredRecord | None:
        return parse_if_found(await self._database.run("pin", id=id, pinned=pinned))

    async def scan(
        self,
        type: str,
        terms: list[str],
        *,
        cursor: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        chunk: int = SLICE,
        by_target: bool = False,
    ) -> AsyncGenerator[StoredRecord, None]:
        """Records with all the terms, newest first. `cursor` is the `position` of the last one seen.

        `by_target` orders by `place`, which is then the cursor. It reads every match, so it suits one batch.
        """
        if not by_target:
            async with aclosing(self._list(type, terms, cursor, since, until, limit=chunk)) as newest:
                async for reply in newest:
                    yield StoredRecord.parse(reply)
            return
        replies = self._list(type, terms, None, since, until, limit=SLICE, targets_only=True)
        places = sorted([place_of(node.decode(), pid, id.decode()) async for id, node, pid in replies])
        ids = [place.rpartition("!")[2] for place in places if place > (cursor or "")]
        for start in range(0, len(ids), chunk):
            for reply in await self._database.run("read_records", ids=ids[start : start + chunk]):
                if record := parse_if_found(reply):
                    yield record

    async def _list(
        self,
        type: str,
        terms: list[str],
        cursor: str | None,
        since: datetime | None,
        until: datetime | None,
        **how: int,
    ) -> AsyncGenerator[list[Any], None]:
        bounds = [cursor] if cursor else []
        if until:
            bounds.append(_position_at(until, 1))
        before = "(" + min(bounds) if bounds else "+"
        after = "[" + _position_at(since, 0) if since else "-"
        while True:
            found, last = await self._database.run(
                "list", type=type, terms=terms or ["all"], before=before, after=after, scan=_SCAN, **how
            )
            for reply in found:
                yield reply
            if not last:
                return
            before = "(" + last.decode()

    async def sweep(self) -> None:
        """Requeues expired leases, fails overdue captures, evicts results and removes expired records."""
        timeouts = {status: Outcome(error=e.problem).model_dump_json() for status, e in _TIMEOUTS.items()}
        while await self._database.run(
            "sweep",
            limit=SLICE,
            timeouts=timeouts,
            budget=self._limits.store_budget_bytes,
            forget_nodes_after=_FORGET_NODES_AFTER_SECONDS,
        ):
            pass

    async def hold_leader_lease(self, holder: str, seconds: float) -> bool:
        held = await self._database.run("hold_leader_lease", holder=holder, milliseconds=int(seconds * 1000))
        return bool(held)

    def final_ids(self) -> AsyncIterator[str | None]:
        """Yields None once it has subscribed, then the id of each record that becomes final or is deleted."""
        return self._database.subscribe(keys.FINAL_CHANNEL)


def _position_at(time: datetime, microseconds_later: int) -> str:
    # Positions are compared as text, so every time must have the same number of digits.
    return f"{min(max(to_microseconds(time) + microseconds_later, 0), 10**16 - 1):016d}"
