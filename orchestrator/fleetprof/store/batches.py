"""Batches. A batch is accepted at once, then planned, then given its members a slice at a time."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from pydantic import BaseModel

from fleetprof.common.errors import Problem
from fleetprof.common.globs import shared_labels
from fleetprof.model.codes import ErrorCode
from fleetprof.model.nodes import PlannedTarget
from fleetprof.model.requests import Retention, Target
from fleetprof.store import keys
from fleetprof.store.audit import audit_entry
from fleetprof.store.connection import Database
from fleetprof.store.records import SLICE, Idempotency, Records
from fleetprof.store.stored_record import Outcome, Resolution, Spec, StoredRecord, label_terms, parse_if_found

# Longer than it takes to list the processes of every agent.
_RESOLVE_LEASE_SECONDS = 10
_READ_BYTES = 8 * 2**20


class PendingTargets(BaseModel):
    """The part of a batch's request that is not in its spec. It is stored until the batch has a plan."""

    targets: list[Target] = []
    sample: int | None = None
    # The caller's own process_key, which is never selected. This name is in stored data.
    asker: str = ""


class Plan(BaseModel):
    members: list[PlannedTarget]
    node_labels: dict[str, dict[str, str]]


class MemberResult(NamedTuple):
    id: str
    # None if the member has been deleted.
    record: StoredRecord | None
    packed: bytes | None


class Batches:
    def __init__(self, database: Database, records: Records) -> None:
        self._database, self._records = database, records

    async def _run(self, operation: str, *blobs: bytes, **request: Any) -> Any:
        return await self._database.run(operation, *blobs, lease=_RESOLVE_LEASE_SECONDS, **request)

    async def submit(
        self,
        spec: Spec,
        pending: PendingTargets,
        retention: Retention | None,
        idempotency: Idempotency | None,
        note: str,
    ) -> StoredRecord:
        record = self._records.new_record(spec, retention)
        record["terms"].append(f"batch={record['id']}")
        reply = await self._run(
            "submit_batch",
            pending.model_dump_json(exclude_defaults=True).encode(),
            **record,
            **self._records.admission(idempotency),
            captures=min(len(pending.targets) or 1, pending.sample or 2**31),
            audit=audit_entry(spec.submitted_by, "batch", record["id"], kind=spec.kind, detail=note),
        )
        return StoredRecord.parse(reply)

    async def take_unresolved(self) -> list[str]:
        """Leases the batches whose API stopped before it had created all their members."""
        return [id.decode() for id in await self._run("take_unresolved", limit=20)]

    async def read_plan(self, id: str) -> tuple[StoredRecord, PendingTargets | Plan] | None:
        """Returns None if the batch accepts no more members."""
        reply = await self._run("read_plan", id=id)
        if not reply:
            return None
        batch = StoredRecord.parse(reply[0])
        return batch, (Plan if batch.resolution_json else PendingTargets).model_validate_json(reply[1])

    async def set_plan(self, id: str, plan: Plan, resolution: Resolution) -> None:
        labels = shared_labels(member.labels for member in plan.members) | resolution.node_labels
        await self._run(
            "plan_batch",
            plan.model_dump_json(exclude_defaults=True).encode(),
            id=id,
            resolution=resolution.model_dump_json(),
            terms=[*label_terms(labels), *(f"node={node}" for node in plan.node_labels)],
            captures=len(plan.members),
            **self._records.admission(None),
        )

    async def fail(self, id: str, error: Problem, resolution: Resolution) -> None:
        await self._run(
            "fail_batch",
            id=id,
            resolution=resolution.model_dump_json(),
            failure=Outcome(error=error).model_dump_json(),
            crashed=error.code == ErrorCode.INTERNAL_ERROR,
        )

    async def add_members(self, batch: StoredRecord, plan: Plan) -> None:
        offset: int | None = batch.members
        while offset is not None:
            members = [self._member(batch, plan, target) for target in plan.members[offset : offset + SLICE]]
            offset = await self._run(
                "add_members", id=batch.id, offset=offset, total=len(plan.members), members=members
            )

    def _member(self, batch: StoredRecord, plan: Plan, target: PlannedTarget) -> dict[str, Any]:
        trigger = batch.spec.trigger
        spec = batch.spec.model_copy(
            update={
                "pid": target.pid,
                "process_key": target.process_key,
                "process": target.description(),
                "node_labels": plan.node_labels.get(target.node_id, {}),
                "selector": None,
                # The frames can be large, so only the batch keeps them.
                "trigger": trigger and trigger.model_copy(update={"frames": []}),
            }
        )
        member = self._records.new_capture(spec, target.node_id, keys.BATCH_QUEUE, note=target.command[:200])
        member["fields"]["batch"] = batch.id
        member["terms"].append(f"batch={batch.id}")
        if target.error:
            member["failure"] = Outcome(error=target.error).model_dump_json()
        return member

    async def results(self, batch: StoredRecord) -> AsyncIterator[list[MemberResult]]:
        """Yields the members with their packed results, a few at a time."""
        offset = 0
        while found := await self._run(
            "read_members", id=batch.id, offset=offset, limit=SLICE // 2, bytes=_READ_BYTES
        ):
            offset += len(found)
            yield [MemberResult(reply[0].decode(), parse_if_found(reply), packed) for reply, packed in found]
