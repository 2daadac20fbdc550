"""The audit log. A capture's entry is written in the same transaction as its record."""

import json

from fleetprof.common.masking.text import mask
from fleetprof.model.tokens import AuditEntry
from fleetprof.store import keys
from fleetprof.store.connection import Repository
from fleetprof.store.stored_record import to_time


def audit_entry(by: str, action: str, subject: str = "", **more: str | int | None) -> str:
    if isinstance(detail := more.get("detail"), str):
        more["detail"] = mask(detail)
    entry = {"by": by, "action": action, "subject": subject, **more}
    return json.dumps({name: value for name, value in entry.items() if value}, separators=(",", ":"))


class Audit(Repository):
    async def add(self, by: str, action: str, subject: str, detail: str = "") -> None:
        await self._database.run("audit", audit=audit_entry(by, action, subject, detail=detail))

    async def read(self, cursor: str | None, limit: int) -> list[tuple[str, AuditEntry]]:
        """Returns entries newest first, each with the cursor that continues after it."""
        start = f"({cursor}" if cursor else "+"
        found = await self._database.command("XREVRANGE", keys.AUDIT, start, "-", "COUNT", limit)
        return [(id.decode(), _parse(id, fields[b"entry"])) for id, fields in found]


def _parse(id: bytes, stored: bytes) -> AuditEntry:
    entry = AuditEntry(time=to_time(id.split(b"-")[0] + b"000"), **json.loads(stored))
    # Earlier releases wrote selectors unmasked.
    entry.detail = entry.detail and mask(entry.detail)
    return entry
