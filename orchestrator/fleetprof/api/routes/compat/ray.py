"""The profiling routes of Ray's dashboard."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BeforeValidator
from starlette.responses import PlainTextResponse, Response

from fleetprof.api.routes.compat.shared import AdaptedRoute, TargetQuery, capture
from fleetprof.api.routes.context import Profiler
from fleetprof.api.routes.downloads import ANY_FORMAT, download

# As in Ray, any other value means off.
_Flag = Annotated[bool, BeforeValidator(lambda given: str(given).lower() in ("1", "true"))]
_TEXT = "text/plain; charset=utf-8"
_CPU_FORMATS = {
    "flamegraph": ("svg", "image/svg+xml"),
    "raw": ("collapsed", _TEXT),
    "speedscope": ("speedscope", _TEXT),
}


class _RayRoute(AdaptedRoute):
    def failure(self, message: str, status: int) -> Response:
        return PlainTextResponse(f"Failed to execute: {message}", status)


router = APIRouter(tags=["ray"], route_class=_RayRoute, default_response_class=Response, responses=ANY_FORMAT)


class TracebackQuery(TargetQuery):
    native: _Flag = False
    subprocesses: _Flag = False


class CpuQuery(TracebackQuery):
    duration: float = 5
    format: Literal["flamegraph", "raw", "speedscope"] = "flamegraph"
    idle: _Flag = False


class MemoryQuery(TargetQuery):
    duration: float = 10
    format: Literal["flamegraph", "table"] = "flamegraph"
    leaks: _Flag = False
    native: _Flag = False
    trace_python_allocators: _Flag = False


@router.get("/worker/traceback")
async def traceback(ctx: Profiler, query: Annotated[TracebackQuery, Query()]) -> Response:
    """A stack dump, laid out like `py-spy dump`."""
    options = query.model_dump(include={"native", "subprocesses"})
    record = await capture(ctx, query, "ray", kind="stacks", **options)
    return download(await ctx.services.renderer.render(record, "text"))


@router.get("/worker/cpu_profile")
async def cpu_profile(ctx: Profiler, query: Annotated[CpuQuery, Query()]) -> Response:
    """A CPU profile, or with `idle` a wall profile."""
    options = query.model_dump(include={"duration", "native", "subprocesses"})
    record = await capture(ctx, query, "ray", kind="wall" if query.idle else "cpu", **options)
    format, media_type = _CPU_FORMATS[query.format]
    return download(await ctx.services.renderer.render(record, format), media_type)


@router.get("/memory_profile")
async def memory_profile(ctx: Profiler, query: Annotated[MemoryQuery, Query()]) -> Response:
    """A memory profile, as memray's own HTML page."""
    options = query.model_dump(include={"duration", "leaks", "native", "trace_python_allocators"})
    record = await capture(ctx, query, "ray", kind="memory", **options)
    return download(await ctx.services.renderer.render(record, f"memray-{query.format}"), "text/html")
