"""`/recorders`."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from fleetprof.api.routes.context import Admin, Reader, require_same_name
from fleetprof.api.routes.lists import ListQuery, page_of
from fleetprof.model.base import RuleName
from fleetprof.model.recorders import Recorder, RecorderSpec
from fleetprof.model.records import Page

router = APIRouter(tags=["recorders"])


@router.get("/recorders", response_model=Page[Recorder])
async def list_recorders(ctx: Reader, query: Annotated[ListQuery, Query()]) -> Response:
    """Each recorder, with what the nodes last said of it."""
    recorders = await ctx.services.recorders.visible(ctx.caller)
    return page_of(Recorder, sorted(recorders, key=lambda each: each.name), lambda each: each.name, query)


@router.post("/recorders", status_code=201)
async def create_recorder(ctx: Admin, spec: RecorderSpec) -> Recorder:
    """Sending the same recorder again changes nothing. A different one with the same name is refused."""
    return await ctx.services.recorders.put(ctx.caller, spec, replace=False)


@router.get("/recorders/{name}")
async def get_recorder(ctx: Reader, name: RuleName) -> Recorder:
    """One recorder, with what the nodes last said of it."""
    return await ctx.services.recorders.named(ctx.caller, name)


@router.put("/recorders/{name}")
async def replace_recorder(ctx: Admin, name: RuleName, spec: RecorderSpec) -> Recorder:
    """Creates or replaces it. Processes that it still selects keep their past."""
    require_same_name(name, spec.name)
    return await ctx.services.recorders.put(ctx.caller, spec, replace=True)


@router.delete("/recorders/{name}", status_code=204)
async def delete_recorder(ctx: Admin, name: RuleName) -> None:
    """The nodes drop what only this recorder kept. Stored profiles stay until they expire."""
    await ctx.services.recorders.delete(ctx.caller, name)
