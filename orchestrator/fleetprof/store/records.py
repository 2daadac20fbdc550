"""Records and results, as the API uses them."""

import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from fleetprof.common.errors import Problem
from fleetprof.model.codes import ErrorCode
from fleetprof.model.requests import Retention
from fleetprof.store import keys
from fleetprof.store.audit import audit_entry
from fleetprof.store.connection import Database
from fleetprof.store.jobs import job_fields
from fleetprof.store.scripts import translated_errors
from fleetprof.store.stored_record import Outcome, Spec, Stored, label_terms, to_microseconds

# How much one script does, so that Redis is never held up for long.
SLICE = 200
_SCAN = 2000
_FORGET_NODES_AFTER_SECONDS = 86400
_TIMEOUTS = {
    "queued": Problem(
        code=ErrorCode.START_TIMEOUT,
        detail="No worker took this capture in time.",
        remedy="Check that a worker is running (`fleetprof health`), then submit it again.",
    ),
    "running": Problem(
        code=ErrorCode.RESULT_LOST,
        detail="The worker that held this capture went away, and no other took it over in time.",
        remedy="Check that a worker is running (`fleetprof health`), then submit it again.",
    ),
}


@dataclass(frozen=True)
class StoreLimits:
    max_queued: int
    start_timeout: float
    retention: float
    budget_bytes: int
    captures_off: bool = False


class Idempotency(NamedTuple):
    # Already scoped to its token.
    key: str
    fingerprint: str


class Records:
    def __init__(self, database: Database, limits: StoreLimits) -> None:
        self._database, self._limits = database, limits

    def new_record(self, spec: Spec, retention: Retention | None, **fields: str) -> dict[str, Any]:
        """The arguments that the scripts make a record from."""
        if retention:
            # Scoped to the token, so that nobody can rotate another's results away.
            fields.update(group=f"{spec.submitted_by}:{retention.group}", keep=str(retention.keep))
        place = "member" if fields.get("queue") == keys.BATCH_QUEUE else "alone"
        terms = ["all", place, f"kind={spec.options['kind']}"]
        tags = [f"tag={key}={value}" for key, value in spec.options["tags"].items()]
        return {
            "id": str(uuid.uuid4()),
            "terms": [*terms, *tags, *label_terms(spec.node_labels)],
            "fields": {
                "spec": spec.model_dump_json(exclude_defaults=True),
                ErrorCode.START_TIMEOUT: self._limits.start_timeout,
                "retention": self._limits.retention,
                **fields,
            },
        }

    def new_capture(
        self, spec: Spec, node_id: str, queue: str, retention: Retention | None = None, note: str = ""
    ) -> dict[str, Any]:
        record = self.new_record(spec, retention, node=node_id, queue=queue)
        record["terms"].append(f"node={node_id}")
        what = {"kind": spec.options["kind"], "node_id": node_id, "pid": spec.pid}
        entry = audit_entry(spec.submitted_by, "capture", record["id"], **what, detail=note)
        return {**record, "job": job_fields(record["id"], queue), "audit": entry}

    def admission(self, idempotency: Idempotency | None) -> dict[str, Any]:
        return {
            "max_queued": self._limits.max_queued,
            "budget": self._limits.budget_bytes,
            "captures_off": self._limits.captures_off,
            "idempotency_key": idempotency and idempotency.key,
            "fingerprint": idempotency and idempotency.fingerprint,
        }

    async def submit(
        self, spec: Spec, node_id: str, retention: Retention | None, idempotency: Idempotency | None
    ) -> Stored:
        capture = self.new_capture(spec, node_id, keys.SINGLE_QUEUE, retention, spec.process_key or "")
        return Stored.parse(await self._database.run("submit", **capture, **self.admission(idempotency)))

    async def replay(self, idempotency: Idempotency) -> Stored | None:
        return _maybe(await self._database.run("replay", **self.admission(idempotency)))

    async def get(self, id: str) -> Stored | None:
        fields = await self._database.command("HGETALL", keys.RECORD + id)
        return Stored.parse([id.encode(), fields]) if fields else None

    async def result(self, id: str) -> bytes | None:
        packed: bytes | None = await self._database.command("GET", keys.RESULT + id)
        return packed

    async def cancel(self, id: str, by: str) -> Stored | None:
        record = _maybe(await self._database.run("cancel", id=id, audit=audit_entry(by, "cancel", id)))
        if record is None or record.type != "batch" or record.is_final:
            return record
        for offset in range(0, int(record.fields["members"]), SLICE):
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
        return not (self._limits.captures_off or await self._database.command("EXISTS", keys.CAPTURES_OFF))

    async def pin(self, id: str, pinned: bool) -> Stored | None:
        return _maybe(await self._database.run("pin", id=id, pinned=pinned))

    async def scan(
        self,
        type: str,
        terms: list[str],
        *,
        cursor: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        chunk: int = SLICE,
    ) -> AsyncGenerator[Stored, None]:
        """Records with all the terms, newest first. `cursor` is the `position` of the last one seen."""
        bounds = [cursor] if cursor else []
        if until:
            bounds.append(_position_at(until, 1))
        before = "(" + min(bounds) if bounds else "+"
        after = "[" + _position_at(since, 0) if since else "-"
        while True:
            found, last = await self._database.run(
                "list", type=type, terms=terms or ["all"], before=before, after=after, limit=chunk, scan=_SCAN
            )
            for reply in found:
                yield Stored.parse(reply)
            if not last:
                return
            before = "(" + last.decode()

    async def upkeep(self) -> None:
        """Requeues what lost its worker, fails what is overdue, and removes what has expired."""
        timeouts = {status: Outcome(error=error).model_dump_json() for status, error in _TIMEOUTS.items()}
        while await self._database.run(
            "upkeep",
            limit=SLICE,
            timeouts=timeouts,
            budget=self._limits.budget_bytes,
            forget_nodes_after=_FORGET_NODES_AFTER_SECONDS,
        ):
            pass

    async def hold_upkeep_lease(self, holder: str, seconds: float) -> bool:
        held = await self._database.run(
            "hold_lease", key=keys.UPKEEP_LEASE, holder=holder, milliseconds=int(seconds * 1000)
        )
        return bool(held)

    async def final_ids(self) -> AsyncIterator[str | None]:
        """The ids of records as they become final or are deleted. None, first, says that it is listening."""
        with translated_errors():
            async with self._database.redis.pubsub() as channel:
                await channel.subscribe(keys.FINAL_CHANNEL)
                while True:
                    if message := await channel.get_message(timeout=5):
                        yield message["data"].decode() if message["type"] == "message" else None


def position(record: Stored) -> str:
    return f"{record.fields['created']}:{record.id}"


def _position_at(time: datetime, microseconds_later: int) -> str:
    # Positions are compared as text, so every time must have the same number of digits.
    return f"{min(max(to_microseconds(time) + microseconds_later, 0), 10**16 - 1):016d}"


def _maybe(reply: list[Any] | None) -> Stored | None:
    return Stored.parse(reply) if reply and reply[1] else None
