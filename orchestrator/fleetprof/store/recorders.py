"""The stored recorders."""

import uuid
from functools import cached_property

from pydantic import BaseModel, Field, ValidationError

from fleetprof.common.amounts import format_seconds
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.recorders import MAX_RECORDERS, RecorderSpec
from fleetprof.store import keys
from fleetprof.store.audit import audit_entry
from fleetprof.store.connection import Repository
from fleetprof.store.stored_record import Time


class StoredRecorder(BaseModel):
    spec_json: str = Field(alias="spec")
    updated: Time
    by: str

    @cached_property
    def spec(self) -> RecorderSpec | None:
        """None if a newer version wrote a recorder that this version can't parse."""
        try:
            return RecorderSpec.model_validate_json(self.spec_json)
        except ValidationError:
            return None


class RecorderStore(Repository):
    async def read(self) -> list[StoredRecorder]:
        found = await self._database.command("HVALS", keys.RECORDERS)
        return sorted(map(StoredRecorder.model_validate_json, found), key=lambda stored: stored.spec_json)

    async def service_id(self, *, create: bool) -> str:
        found = await self._database.command("GET", keys.SERVICE_ID)
        if create and not found:
            await self._database.command("SET", keys.SERVICE_ID, uuid.uuid4().hex, "NX")
            found = await self._database.command("GET", keys.SERVICE_ID)
        return found.decode() if found else ""

    async def put(self, spec: RecorderSpec, by: str, *, replace: bool) -> None:
        detail = f"keeps {format_seconds(spec.keep)} of {spec.selector}"[:500]
        refusal = await self._database.run(
            "put_recorder",
            name=spec.name,
            # So that 900 and 900.0 give the same text.
            spec=spec.model_copy(update={"keep": float(spec.keep)}).model_dump_json(),
            by=by,
            replace=replace,
            max_recorders=MAX_RECORDERS,
            audit=audit_entry(by, "put_recorder", spec.name, detail=detail),
        )
        if refusal == b"taken":
            raise FleetprofError(
                ErrorCode.INVALID_REQUEST,
                f"`name`: there is another recorder named {spec.name} already.",
                "Choose another name, or replace that recorder.",
            )
        if refusal == b"too_many":
            detail = f"There can be at most {MAX_RECORDERS} recorders."
            raise FleetprofError(ErrorCode.TOO_LARGE, detail, "Delete some, or widen their selectors.")

    async def delete(self, name: str, by: str) -> bool:
        audit = audit_entry(by, "delete_recorder", name)
        return bool(await self._database.run("delete_recorder", name=name, audit=audit))
