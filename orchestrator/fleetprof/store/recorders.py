"""The stored recorders."""

import uuid

from pydantic import BaseModel, Field

from fleetprof.common.amounts import format_seconds
from fleetprof.model.recorders import MAX_RECORDERS, RecorderSpec
from fleetprof.store import keys
from fleetprof.store.named import NamedStore, parse_spec
from fleetprof.store.stored_record import Time


class StoredRecorder(BaseModel):
    spec_json: str = Field(alias="spec")
    updated: Time
    by: str

    @property
    def spec(self) -> RecorderSpec | None:
        return parse_spec(RecorderSpec, self.spec_json)


class RecorderStore(NamedStore):
    noun, limit = "recorder", MAX_RECORDERS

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
        # So that 900 and 900.0 give the same text, and a recorder that was stored without `native` does too.
        normalized = spec.model_copy(update={"keep": float(spec.keep)})
        text = normalized.model_dump_json(exclude=set() if spec.native else {"native"})
        detail = f"keeps {format_seconds(spec.keep)} of {spec.selector}"
        await self._put(spec.name, text, by, detail, replace=replace)
