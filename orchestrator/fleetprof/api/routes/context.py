"""The context of a request. A route declares the role that it needs by taking `Reader`, `Admin` and so on."""

from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from fastapi import Security
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection

from fleetprof.api.auth.callers import Caller
from fleetprof.api.services import Services
from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import shorten
from fleetprof.model.base import ID_PREFIX
from fleetprof.model.codes import ErrorCode
from fleetprof.model.tokens import Role
from fleetprof.store.connection import check_format
from fleetprof.store.stored_record import StoredRecord

_PLURALS = {"profile": "profiles", "batch": "batches"}
_IDS_NAMED = 3


@dataclass
class RequestContext:
    request: HTTPConnection
    services: Services
    caller: Caller

    @property
    def site(self) -> str:
        """The address that links begin with."""
        return self.services.settings.public_url or str(self.request.base_url).rstrip("/")

    async def record(self, id: str, type: str | None = None, *, wait: float = 0) -> StoredRecord:
        """Waits up to `wait` seconds for a final status. Raises if it is missing, or not the caller's."""
        id = await self.whole_id(id)
        check = partial(self.checked, id=id, type=type)
        return check(await self.services.long_polls.until_final(id, wait, check=check))

    async def whole_id(self, id: str) -> str:
        """Completes a prefix that just one of the caller's records has. Any other text is left as it is."""
        id = id.strip().lower()
        if not ID_PREFIX.fullmatch(id):
            return id
        found: set[str] = set()
        async with aclosing(self.services.records.starting_with(id)) as records:
            async for record in records:
                if self.caller.may_read(record):
                    found.add(record.id)
                if len(found) > _IDS_NAMED:
                    break
        if len(found) > 1:
            named = ", ".join(sorted(found)[:_IDS_NAMED]) + (" and more" if len(found) > _IDS_NAMED else "")
            detail = f"More than one id begins with {id}: {named}."
            raise FleetprofError(ErrorCode.INVALID_REQUEST, detail, "Give more of its characters.")
        return found.pop() if found else id

    def checked(self, record: StoredRecord | None, id: str, type: str | None = None) -> StoredRecord:
        if record is None:
            raise FleetprofError(
                ErrorCode.NOT_FOUND,
                f"No {type or 'profile or batch'} has the id {shorten(id, 60)!r}.",
                "It may have expired or been deleted. `fleetprof list` shows the history.",
            )
        check_format("record", record.format)
        if type not in (None, record.type):
            remedy = f"Use /api/v1/{_PLURALS[record.type]}/{id}."
            raise FleetprofError(ErrorCode.NOT_FOUND, f"{id} is a {record.type}, not a {type}.", remedy)
        self.caller.require_readable(record)
        return record


class _NeedsRole(HTTPBearer):
    """Checks the caller's role, and declares that role in OpenAPI."""

    def __init__(self, role: Role) -> None:
        super().__init__(scheme_name="token")
        self._role = role

    async def __call__(self, request: HTTPConnection) -> Any:
        services: Services = request.app.state.services
        caller = request.scope.get("caller") or await services.authenticator.identify(
            request.headers.get("authorization")
        )
        caller.require_role(self._role)
        return RequestContext(request, services, caller)


def _needs(role: Role) -> Any:
    return Security(_NeedsRole(role), scopes=[role])


Reader = Annotated[RequestContext, _needs("read")]
Profiler = Annotated[RequestContext, _needs("profile")]
Admin = Annotated[RequestContext, _needs("admin")]
Agent = Annotated[RequestContext, _needs("agent")]
