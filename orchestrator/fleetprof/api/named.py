"""What the managers of rules, recorders and destinations share."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

from fleetprof.api.auth.callers import Caller
from fleetprof.api.health.problems import warning
from fleetprof.model.codes import ErrorCode, HealthCode
from fleetprof.model.destinations import Destination
from fleetprof.model.health import HealthProblem
from fleetprof.model.recorders import Recorder
from fleetprof.model.rules import Rule
from fleetprof.store.named import NamedStore

Spec = TypeVar("Spec")
Shown = TypeVar("Shown", Rule, Recorder, Destination)


class NamedManager(ABC, Generic[Spec, Shown]):
    _store: NamedStore
    _health_code: ClassVar[HealthCode]
    # Problems that health leaves out.
    _harmless: ClassVar[tuple[ErrorCode, ...]] = ()

    @abstractmethod
    async def visible(self, caller: Caller, name: str | None = None) -> list[Shown]:
        """All that the caller may see, or the one with this name."""

    @abstractmethod
    async def put(self, caller: Caller, spec: Spec, *, site: str, replace: bool) -> Shown:
        """`site` is the address that the caller used for the API."""

    async def named(self, caller: Caller, name: str) -> Shown:
        for each in await self.visible(caller, name):
            return each
        raise self._store.not_found(name)

    async def delete(self, caller: Caller, name: str) -> None:
        await self._store.delete(name, caller.name)

    async def problems(self, caller: Caller) -> list[HealthProblem]:
        noun = self._store.noun.capitalize()
        return [
            warning(self._health_code, f"{noun} {each.name}: {problem.detail}", problem.remedy)
            for each in await self._checked_by_health(caller)
            if each.state and (problem := each.state.problem) and problem.code not in self._harmless
        ]

    async def _checked_by_health(self, caller: Caller) -> list[Shown]:
        return await self.visible(caller)
