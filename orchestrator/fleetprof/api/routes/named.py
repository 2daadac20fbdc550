"""`/rules`, `/recorders` and `/destinations`, which admins create by name, and the hook that fires rules."""

from typing import Annotated, Any, cast

from fastapi import APIRouter, Query
from pydantic import BaseModel
from starlette.responses import Response

from fleetprof.api.named import NamedManager
from fleetprof.api.routes.context import Admin, Profiler, Reader, RequestContext
from fleetprof.api.routes.lists import ListQuery, page_of
from fleetprof.common.errors import FleetprofError
from fleetprof.model.alerts import AlertGroup, AlertReceipt
from fleetprof.model.base import RuleName
from fleetprof.model.codes import ErrorCode
from fleetprof.model.destinations import Destination, DestinationChange, DestinationSpec, NewDestination
from fleetprof.model.recorders import Recorder, RecorderSpec
from fleetprof.model.records import Page
from fleetprof.model.rules import Rule, RuleChanges, RuleSet, RuleSpec, RuleSwitch


def _router(
    noun: str, given: Any, shown: Any, written: type[BaseModel], *, on_replace: str, on_delete: str
) -> APIRouter:
    """The routes that all three have. `given`, `shown` and `written` are the models of a body, a read's reply
    and a write's reply.
    """
    router = APIRouter(prefix=f"/{noun}s", tags=[f"{noun}s"])

    def manager(ctx: RequestContext) -> NamedManager[Any, Any]:
        return cast(NamedManager[Any, Any], getattr(ctx.services, f"{noun}s"))

    @router.get("", response_model=Page[shown], name=f"list_{noun}s")
    async def list_all(ctx: Reader, query: Annotated[ListQuery, Query()]) -> Response:
        """Each one with its `state`, which says what it has done lately."""
        return page_of(shown, await manager(ctx).visible(ctx.caller), lambda each: each.name, query)

    @router.post("", status_code=201, response_model=written, name=f"create_{noun}")
    async def create(ctx: Admin, spec: given) -> Any:
        """It is refused if a different one has this name."""
        return await manager(ctx).put(ctx.caller, spec, site=ctx.site, replace=False)

    @router.get("/{name}", response_model=shown, name=f"get_{noun}")
    async def get(ctx: Reader, name: RuleName) -> Any:
        """One, as the list shows it."""
        return await manager(ctx).named(ctx.caller, name)

    @router.put(
        "/{name}",
        response_model=written,
        name=f"replace_{noun}",
        description=f"Creates or replaces it. {on_replace}",
    )
    async def replace(ctx: Admin, name: RuleName, spec: given) -> Any:
        if spec.name != name:
            detail = f"`name`: should be {name}, as in the path."
            raise FleetprofError(ErrorCode.INVALID_REQUEST, detail, "Correct it.")
        return await manager(ctx).put(ctx.caller, spec, site=ctx.site, replace=True)

    @router.delete("/{name}", status_code=204, name=f"delete_{noun}", description=on_delete)
    async def delete(ctx: Admin, name: RuleName) -> None:
        await manager(ctx).delete(ctx.caller, name)

    return router


rules = _router(
    "rule",
    RuleSpec,
    Rule,
    Rule,
    on_replace="It keeps its firings and its cooldowns.",
    on_delete="Its captures stay until they expire.",
)
recorders = _router(
    "recorder",
    RecorderSpec,
    Recorder,
    Recorder,
    on_replace="Processes that it still selects keep their past.",
    on_delete="The nodes drop what only this recorder kept. Stored profiles stay until they expire.",
)
destinations = _router(
    "destination",
    DestinationSpec,
    Destination,
    NewDestination,
    on_replace="It keeps its waiting messages, and its secret unless another is given.",
    on_delete="Its waiting messages are dropped. It is refused while a rule or a recorder uses it.",
)
hooks = APIRouter(prefix="/hooks", tags=["rules"])


@rules.put("")
async def apply_rules(ctx: Admin, wanted: RuleSet) -> RuleChanges:
    """Creates or replaces each of these rules, all or none. Others stay, unless `prune` is set."""
    return await ctx.services.rules.apply(ctx.caller, wanted)


@rules.patch("/{name}")
async def switch_rule(ctx: Admin, name: RuleName, switch: RuleSwitch) -> Rule:
    """Turns a rule off or on."""
    return await ctx.services.rules.switch(ctx.caller, name, switch.enabled)


@hooks.post("/alertmanager")
async def take_alerts(ctx: Profiler, group: AlertGroup) -> AlertReceipt:
    """The webhook of Alertmanager or Grafana. Alerts are stored before the reply, and acted on after it."""
    return await ctx.services.alerts.take(ctx.caller, group.alerts)


@destinations.patch("/{name}")
async def change_destination(ctx: Admin, name: RuleName, change: DestinationChange) -> NewDestination:
    """Changes its URL or its format. One that becomes a webhook gets a secret, unless it has had one."""
    return await ctx.services.destinations.change(ctx.caller, name, change)


@destinations.post("/{name}/test")
async def test_destination(ctx: Admin, name: RuleName) -> Destination:
    """Sends a test message now. If the destination doesn't take it, the error says why."""
    return await ctx.services.destinations.test(ctx.caller, name)
