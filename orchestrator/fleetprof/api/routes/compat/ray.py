"""The profiling routes of Ray's dashboard."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from starlette.responses import PlainTextResponse, Response

from fleetprof.api.routes.compat.shared import AdaptedRoute, TargetQuery, capture
from fleetprof.api.routes.context import Profiler
from fleetprof.api.routes.downloads import ANY_FORMAT, download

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
    native: str = "0"
    subprocesses: str = "0"


class CpuQuery(TracebackQuery):
    duration: float = 5
    format: Literal["flamegraph", "raw", "speedscope"] = "flamegraph"
    idle: str = "0"


class MemoryQuery(TargetQuery):
    duration: float = 10
    format: Literal["flamegraph", "table"] = "flamegraph"
    leaks: str = "0"
    native: str = "0"
    trace_python_allocators: str = "0"


def _is_on(flag: str) -> bool:
    return flag.lower() in ("1", "true")


def _flags(query: TargetQuery, *names: str) -> dict[str, bool]:
    return {name: _is_on(getattr(query, name)) for name in names}


@router.get("/worker/traceback")
async def traceback(ctx: Profiler, query: Annotated[TracebackQuery, Query()]) -> Response:
    """A stack dump, laid out like `py-spy dump`."""
    record = await capture(ctx, query, "ray", kind="stacks", **_flags(query, "native", "subprocesses"))
    return download(await ctx.services.renderer.render(record, "text"))


@router.get("/worker/cpu_profile")
async def cpu_profile(ctx: Profiler, query: Annotated[CpuQuery, Query()]) -> Response:
    """A CPU profile, or with `idle` a wall profile."""
    kind = "wall" if _is_on(query.idle) else "cpu"
    flags = _flags(query, "native", "subprocesses")
    record = await capture(ctx, query, "ray", kind=kind, duration=query.duration, **flags)
    format, media_type = _CPU_FORMATS[query.format]
    return download(await ctx.services.renderer.render(record, format), media_type)


@router.get("/memory_profile")
async def memory_profile(ctx: Profiler, query: Annotated[MemoryQuery, Query()]) -> Response:
    """A memory profile, as memray's own HTML page."""
    flags = _flags(query, "leaks", "native", "trace_python_allocators")
    record = await capture(ctx, query, "ray", kind="memory", duration=query.duration, **flags)
    return download(await ctx.services.renderer.render(record, f"memray-{query.format}"), "text/html")
