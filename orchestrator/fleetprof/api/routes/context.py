"""What a route knows of its request. Each names its role by taking one of the types at the end."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Security
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection

from fleetprof.api.auth.callers import Caller
from fleetprof.api.services import Services
from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.tokens import Role
from fleetprof.store.stored_record import Stored

_PLURALS = {"profile": "profiles", "batch": "batches"}


@dataclass
class Asking:
    request: HTTPConnection
    services: Services
    caller: Caller

    @property
    def site(self) -> str:
        """The address that links begin with."""
        return self.services.settings.public_url or str(self.request.base_url).rstrip("/")

    async def record(self, id: str, type: str | None = None) -> Stored:
        """A record that the caller may read."""
        id = id.strip().lower()
        return self.checked(await self.services.records.get(id), id, type)

    def checked(self, record: Stored | None, id: str, type: str | None = None) -> Stored:
        if record is None:
            raise FleetprofError(
                ErrorCode.NOT_FOUND,
                f"No {type or 'profile or batch'} has the id {shorten(id, 60)!r}.",
                "It may have expired or been deleted. `fleetprof list` shows the history.",
            )
        record.check_format()
        if type not in (None, record.type):
            remedy = f"Use /api/v1/{_PLURALS[record.type]}/{id}."
            raise FleetprofError(ErrorCode.NOT_FOUND, f"{id} is a {record.type}, not a {type}.", remedy)
        self.caller.require_readable(record)
        return record


class _NeedsRole(HTTPBearer):
    """Checks the role of the caller that the gate identified, and puts the need into OpenAPI."""

    def __init__(self, role: Role) -> None:
        super().__init__(scheme_name="token")
        self._role = role

    async def __call__(self, request: HTTPConnection) -> Any:
        services: Services = request.app.state.services
        caller = request.scope.get("caller") or await services.access.identify(
            request.headers.get("authorization")
        )
        caller.require_role(self._role)
        return Asking(request, services, caller)


def _needs(role: Role) -> Any:
    return Security(_NeedsRole(role), scopes=[role])


Reader = Annotated[Asking, _needs("read")]
Profiler = Annotated[Asking, _needs("profile")]
Admin = Annotated[Asking, _needs("admin")]
Agent = Annotated[Asking, _needs("agent")]
