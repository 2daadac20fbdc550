"""The JSON routes of older Ray dashboards, and the one that reports whether profiling is on."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Query
from starlette.responses import JSONResponse, Response

from fleetprof.api.results.stored_result import require_result
from fleetprof.api.routes.compat.shared import AdaptedRoute, TargetQuery, capture, launch
from fleetprof.api.routes.context import Profiler, Reader
from fleetprof.api.routes.downloads import download
from fleetprof.api.routes.lists import Text
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode


class _OlderRoute(AdaptedRoute):
    def failure(self, message: str, status: int) -> Response:
        # The oldest clients look at `error`, and later ones at `result` and `msg`.
        message = f"Failed to execute: {message}"
        body = {"result": False, "msg": message, "data": {}, "error": message, "timestamp": time.time()}
        return JSONResponse(body, status)


router = APIRouter(prefix="/api", tags=["ray"], route_class=_OlderRoute)


class LaunchQuery(TargetQuery):
    duration: float = 5


@router.get("/launch_profiling")
async def launch_profiling(ctx: Profiler, query: Annotated[LaunchQuery, Query()]) -> Response:
    """By `node_id` it answers at once with an id. By `ip` it waits, and answers with the profile."""
    if query.ip and not query.node_id:
        record = await capture(ctx, query, "ray", duration=query.duration)
        rendered = await ctx.services.renderer.render(record, "speedscope")
        # Joined as bytes, so that a large profile isn't parsed again on the event loop.
        body = b'{"result": true, "msg": "Profiling success.", "data": {"profilingInfo": %b}}' % rendered.body
        return Response(body, media_type="application/json")
    id = (await launch(ctx, query, "ray", duration=query.duration)).id
    return JSONResponse(_envelope(id) | {"msg": "Profiling launched.", "data": {"profilingId": id}})


@router.get("/check_profiling_status")
async def check_profiling_status(ctx: Reader, profiling_id: Text) -> dict[str, Any]:
    """`pending`, `finished` or `error`. An unknown id is an error."""
    try:
        record = await ctx.record(profiling_id)
        if not record.is_final:
            return _envelope({"status": "pending"})
        require_result(record)
    except FleetprofError as error:
        if error.code in (ErrorCode.FORBIDDEN, ErrorCode.STORE_UNAVAILABLE):
            raise
        return _envelope({"status": "error", "error": f"{error.detail} {error.remedy}"})
    return _envelope({"status": "finished"})


@router.get("/get_profiling_info")
async def get_profiling_info(ctx: Reader, profiling_id: Text) -> Response:
    """The speedscope document."""
    return download(await ctx.services.renderer.render(await ctx.record(profiling_id), "speedscope"))


@router.get("/profiling_enabled")
async def profiling_enabled(ctx: Reader) -> dict[str, Any]:
    enabled = await ctx.services.records.captures_enabled()
    return {"result": True, "msg": "", "data": {"profilingEnabled": enabled}}


def _envelope(result: object) -> dict[str, Any]:
    return {"result": result, "timestamp": time.time(), "error": None}
