"""`/nodes`, `/processes` and `/doctor`: the routes about the fleet."""

from dataclasses import fields
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field
from starlette.responses import Response

from fleetprof.api.fleet.refusals import refusal_sentences, refusals_of
from fleetprof.api.routes.context import Admin, Agent, Profiler, Reader
from fleetprof.api.routes.lists import ListQuery, Pairs, Text, as_mapping, json_response, page_of
from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.common.globs import has_labels, has_wildcard, matches_any
from fleetprof.model.base import Globs, Name, NodeId, Pid, Request
from fleetprof.model.codes import ErrorCode
from fleetprof.model.nodes import SILENT_AFTER_SECONDS, Diagnosis, Node, Process, Registration
from fleetprof.model.probe import Check
from fleetprof.model.protocol import PROTOCOL
from fleetprof.model.recorders import Assignments, ReportedExit
from fleetprof.model.records import Page
from fleetprof.model.requests import Selector
from fleetprof.store.nodes import endpoint_of
from fleetprof_protos.v1 import reporter_pb2 as pb

router = APIRouter(tags=["nodes"])

_DIAGNOSE_SECONDS = 20.0


class NodesQuery(ListQuery):
    node_id: Globs = Field([], description="Globs.")
    label: Pairs = Field([], description="KEY=GLOB")
    status: Literal["online", "silent", "stopped"] | None = None


class DoctorQuery(Request):
    node_id: Name | None = Field(None, description="Not needed where just one node is registered.")
    pid: Pid | None = None
    needs: list[Name] = Field([], max_length=32, description="Kinds and options that must be allowed.")


@router.get("/nodes", response_model=Page[Node])
async def list_nodes(ctx: Reader, query: Annotated[NodesQuery, Query()]) -> Response:
    """Each node as its last heartbeat described it. A node is forgotten after a day of silence."""
    nodes = [
        node
        for node in await ctx.services.nodes.all()
        if ctx.caller.allows_node(node)
        and has_labels(node.labels, as_mapping(query.label))
        and matches_any(node.node_id, query.node_id or ["*"])
        and query.status in (None, node.status)
    ]
    silent = [node for node in nodes if node.status == "silent" and node.is_expected]
    details = [f"Node {n.node_id} has sent no heartbeat for {n.silent_seconds:.0f} s." for n in silent[:50]]
    warnings = [Notice(code=ErrorCode.AGENT_UNREACHABLE, detail=detail) for detail in details]
    shown = [node.public(refusal_sentences(node)) for node in nodes]
    return page_of(Node, shown, lambda node: node.node_id, query, warnings)


@router.put(
    "/nodes/{node_id}",
    status_code=204,
    responses={200: {"model": Assignments, "description": "For an agent that allows recording"}},
)
async def register_node(ctx: Agent, node_id: NodeId, registration: Registration) -> Response:
    """An agent's heartbeat, which is also its registration."""
    ctx.caller.require_labels(registration.labels)
    peer = ctx.request.client.host if ctx.request.client else "127.0.0.1"
    registration.source_ip, registration.token_name = peer.removeprefix("::ffff:")[:64], ctx.caller.name
    registration.host = registration.host or registration.source_ip
    nodes, agents = ctx.services.nodes, ctx.services.agents
    exits: list[ReportedExit] = []
    if registration.recording:
        exits, registration.recording.exits = registration.recording.exits, []
    holder = await nodes.register(node_id, registration)
    # An agent that was killed may come back at once, but only with the same token.
    if (
        holder
        and holder.token_name == registration.token_name
        and await agents.is_gone(endpoint_of(node_id, holder))
    ):
        holder = await nodes.register(node_id, registration, replaces=holder.instance)
    if holder:
        raise FleetprofError(
            ErrorCode.NODE_CONFLICT,
            f"Another agent is online as node {node_id}.",
            "Give this agent another --node-id, or stop the other. "
            f"A dead agent's id is free after {SILENT_AFTER_SECONDS:g} s.",
        )
    ctx.services.locator.forget(node_id)
    # An agent of another protocol is registered only so that it can be named, and gets no orders.
    if registration.recording is None or registration.stopping or registration.protocol != PROTOCOL:
        return Response(status_code=204)
    return json_response(await ctx.services.assigner.answer(node_id, registration.labels, exits))


@router.delete("/nodes/{node_id}", status_code=204)
async def forget_node(ctx: Admin, node_id: NodeId) -> None:
    """Forgets a removed node, so that batches stop reporting it as missing. A live node registers again."""
    (await ctx.services.locator.node_index(ctx.caller)).named(node_id)
    await ctx.services.nodes.forget(node_id, ctx.caller.name)
    ctx.services.locator.forget(node_id)


@router.get("/doctor")
async def doctor(ctx: Profiler, query: Annotated[DoctorQuery, Query()]) -> Diagnosis:
    """Runs the checks that come before a capture, on the node, without profiling."""
    node_index = await ctx.services.locator.node_index(ctx.caller)
    node = node_index.named(query.node_id) if query.node_id else node_index.sole()
    request = pb.DiagnoseRequest(pid=query.pid or 0)
    try:
        if mismatch := node.protocol_error():
            raise mismatch
        reply = await ctx.services.agents.call(node.endpoint, "Diagnose", request, _DIAGNOSE_SECONDS)
    except FleetprofError as error:
        checks = [Check(name="agent", status="failed", **vars(error.problem))]
    else:
        checks = [Check(name="agent", status="ok", detail=f"It answers at {node.endpoint.address}.")]
        checks += [Check(**{f.name: getattr(check, f.name) for f in fields(Check)}) for check in reply.checks]
        for name, refusal in refusals_of(node).items():
            status = "failed" if name in query.needs else "warning"
            checks.append(Check(name=name, status=status, **vars(refusal.problem("this node"))))
    ok = all(check.status != "failed" for check in checks)
    return Diagnosis(node_id=node.node_id, pid=query.pid, ok=ok, checks=checks)


class ProcessesQuery(ListQuery):
    match: Text | None = Field(None, description="A substring of the command line or title.")
    node_id: Globs = Field([], description="Globs.")
    label: Pairs = Field([], description="KEY=GLOB")
    user: Text | None = None
    pid: int | None = None


@router.get("/processes", response_model=Page[Process])
async def list_processes(ctx: Reader, query: Annotated[ProcessesQuery, Query()]) -> Response:
    """Asks the agents now. A node that is down or slow is reported as a warning."""
    selector = Selector.model_construct(
        match=query.match, labels=as_mapping(query.label), nodes=query.node_id
    )
    if names := [name for name in query.node_id if not has_wildcard(name)]:
        node_index = await ctx.services.locator.node_index(ctx.caller)
        for name in names:
            node_index.named(name)
    listing = await ctx.services.lister.collect([selector], ctx.caller.token.labels, measure_cpu=True)
    found = listing.search(selector, query.user, query.pid)
    warnings = listing.warnings
    if listing.why_no_node:
        warnings.append(Notice(code=ErrorCode.AGENT_UNREACHABLE, detail=listing.why_no_node))
    return page_of(Process, found, lambda p: f"{p.node_id}!{p.pid:010d}", query, warnings)
