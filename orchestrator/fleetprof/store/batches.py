"""Batches: accepted at once, then planned, then filled with members a slice at a time."""

from collections.abc import AsyncIterator
from typing import Any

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
from fleetprof.store.stored_record import Outcome, Resolution, Spec, Stored, label_terms

# Longer than asking every agent for its processes takes.
_RESOLVE_LEASE_SECONDS = 10
_READ_BYTES = 8 * 2**20


class Wish(BaseModel):
    """What a batch's request holds besides its spec. Stored until there is a plan."""

    targets: list[Target] = []
    sample: int | None = None
    # The process_key of the process that asked.
    asker: str = ""


class Plan(BaseModel):
    members: list[PlannedTarget]
    node_labels: dict[str, dict[str, str]]


class Batches:
    def __init__(self, database: Database, records: Records) -> None:
        self._database, self._records = database, records

    async def _run(self, operation: str, *blobs: bytes, **request: Any) -> Any:
        return await self._database.run(operation, *blobs, lease=_RESOLVE_LEASE_SECONDS, **request)

    async def submit(
        self, spec: Spec, wish: Wish, retention: Retention | None, idempotency: Idempotency | None, note: str
    ) -> Stored:
        record = self._records.new_record(spec, retention)
        record["terms"].append(f"batch={record['id']}")
        reply = await self._run(
            "submit_batch",
            wish.model_dump_json(exclude_defaults=True).encode(),
            **record,
            **self._records.admission(idempotency),
            captures=min(len(wish.targets) or 1, wish.sample or 2**31),
            audit=audit_entry(
                spec.submitted_by, "batch", record["id"], kind=spec.options["kind"], detail=note
            ),
        )
        return Stored.parse(reply)

    async def take_unresolved(self) -> list[str]:
        """Batches whose API went away before they had all their members."""
        return [id.decode() for id in await self._run("take_unresolved", limit=20)]

    async def read_plan(self, id: str) -> tuple[Stored, Wish | Plan] | None:
        """None if the batch takes no more members."""
        reply = await self._run("read_plan", id=id)
        if not reply:
            return None
        batch = Stored.parse(reply[0])
        return batch, (Plan if "resolution" in batch.fields else Wish).model_validate_json(reply[1])

    async def set_plan(self, id: str, plan: Plan, resolution: Resolution) -> None:
        await self._run(
            "plan_batch",
            plan.model_dump_json(exclude_defaults=True).encode(),
            id=id,
            resolution=resolution.model_dump_json(),
            terms=[
                *label_terms(
                    shared_labels(member.labels for member in plan.members) | resolution.node_labels
                ),
                *(f"node={node}" for node in plan.node_labels),
            ],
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

    async def add_members(self, batch: Stored, plan: Plan) -> None:
        offset: int | None = int(batch.fields["members"])
        while offset is not None:
            members = [self._member(batch, plan, target) for target in plan.members[offset : offset + SLICE]]
            offset = await self._run(
                "add_members", id=batch.id, offset=offset, total=len(plan.members), members=members
            )

    def _member(self, batch: Stored, plan: Plan, target: PlannedTarget) -> dict[str, Any]:
        trigger = batch.spec.trigger
        spec = batch.spec.model_copy(
            update={
                "pid": target.pid,
                "process_key": target.process_key,
                "node_labels": plan.node_labels.get(target.node_id, {}),
                "selector": None,
                # A stack can be long, and the batch has it.
                "trigger": trigger and trigger.model_copy(update={"frames": []}),
            }
        )
        member = self._records.new_capture(spec, target.node_id, keys.BATCH_QUEUE, note=target.command[:200])
        member["fields"]["batch"] = batch.id
        member["terms"].append(f"batch={batch.id}")
        if target.error:
            member["failure"] = Outcome(error=target.error).model_dump_json()
        return member

    async def results(self, batch: Stored) -> AsyncIterator[list[tuple[Stored, bytes | None]]]:
        """Members with their packed results, a few at a time. A deleted member has no fields."""
        offset = 0
        while found := await self._run(
            "read_members", id=batch.id, offset=offset, limit=SLICE // 2, bytes=_READ_BYTES
        ):
            offset += len(found)
            yield [(Stored.parse(member), packed) for member, packed in found]
