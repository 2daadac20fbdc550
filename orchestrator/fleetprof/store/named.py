"""What the stores of rules, recorders and destinations share. Admins create these by name."""

from functools import lru_cache
from typing import ClassVar, TypeVar

from pydantic import BaseModel, ValidationError

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.store.audit import audit_entry
from fleetprof.store.connection import Repository

Spec = TypeVar("Spec", bound=BaseModel)

UNREADABLE = FleetprofError(
    ErrorCode.UNSUPPORTED_DATA,
    "A newer version of fleetprof wrote it, and this API doesn't use it.",
    "Upgrade the API, or replace it.",
).problem


@lru_cache(maxsize=1000)
def parse_spec(model: type[Spec], stored: str) -> Spec | None:
    """None if it is `UNREADABLE`. The others must keep working, as they do after a downgrade."""
    try:
        return model.model_validate_json(stored)
    except ValidationError:
        return None


class NamedStore(Repository):
    noun: ClassVar[str]
    limit: ClassVar[int]

    async def delete(self, name: str, by: str) -> None:
        operation = f"delete_{self.noun}"
        if not await self._database.run(operation, name=name, audit=audit_entry(by, operation, name)):
            raise self.not_found(name)

    def not_found(self, name: str) -> FleetprofError:
        remedy = f"`fleetprof {self.noun}s` lists them."
        return FleetprofError(ErrorCode.NOT_FOUND, f"No {self.noun} is named {name}.", remedy)

    async def _put(self, name: str, spec: str, by: str, detail: str, **request: object) -> None:
        operation = f"put_{self.noun}"
        audit = audit_entry(by, operation, name, detail=detail[:500])
        reply = await self._database.run(
            operation, name=name, spec=spec, by=by, limit=self.limit, audit=audit, **request
        )
        self._raise_if_refused(reply, name)

    def _raise_if_refused(self, reply: object, name: str) -> None:
        if reply == b"taken":
            raise FleetprofError(
                ErrorCode.INVALID_REQUEST,
                f"`name`: there is another {self.noun} named {name} already.",
                f"Choose another name, or replace that {self.noun}.",
            )
        if reply == b"too_many":
            detail = f"There can be at most {self.limit} {self.noun}s."
            raise FleetprofError(ErrorCode.TOO_LARGE, detail, "Delete some, or combine them.")
