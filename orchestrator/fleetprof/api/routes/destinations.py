"""`/destinations`."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from fleetprof.api.routes.context import Admin, Reader, require_same_name
from fleetprof.api.routes.lists import ListQuery, page_of
from fleetprof.model.base import RuleName
from fleetprof.model.destinations import Destination, DestinationChange, DestinationSpec, NewDestination
from fleetprof.model.records import Page

router = APIRouter(tags=["destinations"])


@router.get("/destinations", response_model=Page[Destination])
async def list_destinations(ctx: Reader, query: Annotated[ListQuery, Query()]) -> Response:
    """Each destination without its secrets, and how its deliveries are going."""
    return page_of(Destination, await ctx.services.destinations.visible(ctx.caller), lambda d: d.name, query)


@router.post("/destinations", status_code=201)
async def create_destination(ctx: Admin, spec: DestinationSpec) -> NewDestination:
    """Only this reply has a generated secret."""
    return await ctx.services.destinations.put(ctx.caller, spec, ctx.site, replace=False)


@router.put("/destinations/{name}")
async def replace_destination(ctx: Admin, name: RuleName, spec: DestinationSpec) -> NewDestination:
    """Creates or replaces it. It keeps its waiting messages, and its secret unless another is given."""
    require_same_name(name, spec.name)
    return await ctx.services.destinations.put(ctx.caller, spec, ctx.site, replace=True)


@router.patch("/destinations/{name}")
async def change_destination(ctx: Admin, name: RuleName, change: DestinationChange) -> NewDestination:
    """Changes its URL or its format. One that becomes a webhook gets a secret, unless it has had one."""
    return await ctx.services.destinations.change(ctx.caller, name, change)


@router.post("/destinations/{name}/test")
async def test_destination(ctx: Admin, name: RuleName) -> Destination:
    """Sends a test message now. If the destination doesn't take it, the error says why."""
    return await ctx.services.destinations.test(ctx.caller, name)


@router.delete("/destinations/{name}", status_code=204)
async def delete_destination(ctx: Admin, name: RuleName) -> None:
    """Its waiting messages are dropped. It is refused while a rule or a recorder uses it."""
    await ctx.services.destinations.delete(ctx.caller, name)
