"""`/health`, `/workers` and `/metrics`."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field
from starlette.responses import PlainTextResponse, Response

from fleetprof.api.health import metrics
from fleetprof.api.routes.context import Agent, Reader
from fleetprof.api.routes.lists import ListQuery, json_response, page_of
from fleetprof.common.errors import FleetprofError
from fleetprof.common.globs import matches_any
from fleetprof.model.base import Globs, NodeId, Request
from fleetprof.model.codes import ErrorCode
from fleetprof.model.health import AgentVitals, Health, Part, VitalsReceipt
from fleetprof.model.records import Page

router = APIRouter(tags=["health"])
unprefixed = APIRouter(tags=["health"])


class HealthQuery(Request):
    node_id: Globs = Field([], description="Globs. They narrow the list of agents.")
    limit: int = Field(100, ge=0, le=10_000, description="The most agents to list. Unhealthy ones are first.")


class WorkersQuery(ListQuery):
    id: Globs = Field([], description="Globs.")
    host: Globs = Field([], description="Globs.")
    status: Literal["online", "silent", "stopped"] | None = None


@router.get("/health", response_model=Health)
async def health(ctx: Reader, query: Annotated[HealthQuery, Query()]) -> Response:
    """What is wrong, and the recent readings of every part. The reply is 200 even if there are problems."""
    return json_response(await ctx.services.monitor.health(ctx.caller, query.node_id, query.limit))


@router.get("/workers", response_model=Page[Part])
async def list_workers(ctx: Reader, query: Annotated[WorkersQuery, Query()]) -> Response:
    """The workers as they last reported. A stopped one is listed only if `status` asks for it."""
    all_workers = await ctx.services.monitor.workers(ctx.caller)
    workers = [
        worker
        for worker in all_workers
        if matches_any(worker.id, query.id or ["*"])
        and matches_any(worker.host, query.host or ["*"])
        and (worker.status == query.status if query.status else worker.status != "stopped")
    ]
    warnings = []
    if not any(worker.status == "online" for worker in all_workers):
        warnings.append(await ctx.services.monitor.why_no_worker(all_workers))
    return page_of(Part, workers, lambda worker: worker.id, query, warnings)


@router.put("/nodes/{node_id}/vitals")
async def report_vitals(ctx: Agent, node_id: NodeId, report: AgentVitals) -> VitalsReceipt:
    """Stores an agent's own readings."""
    receipt = await ctx.services.monitor.record_agent_report(node_id, report)
    if receipt is None:
        detail = f"This agent is not the one registered as node {node_id}."
        raise FleetprofError(ErrorCode.NODE_CONFLICT, detail, "Register first.")
    return receipt


@unprefixed.get("/metrics", response_class=PlainTextResponse)
async def prometheus(ctx: Reader) -> Response:
    """The health of the whole service, for Prometheus. All APIs report the same, so scrape one address."""
    found = await ctx.services.monitor.health(ctx.caller, limit=None)
    return Response(await asyncio.to_thread(metrics.render, found), media_type=metrics.MEDIA_TYPE)
