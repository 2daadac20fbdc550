"""`/nodes`: the list, agents' heartbeats, and `doctor`."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field
from starlette.responses import Response

from fleetprof.api.routes.context import Admin, Agent, Profiler, Reader
from fleetprof.api.routes.lists import ListQuery, Pairs, as_mapping, page_of
from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.common.globs import has_labels, matches_any
from fleetprof.model.base import Globs, Name, NodeId, Pid, Request
from fleetprof.model.codes import ErrorCode
from fleetprof.model.nodes import SILENT_AFTER_SECONDS, Check, Diagnosis, Node, Registration
from fleetprof.model.records import Page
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


@router.get("/nodes", response_model=Page[Node])
async def list_nodes(asking: Reader, query: Annotated[NodesQuery, Query()]) -> Response:
    """Each node as its last heartbeat described it. One that has been away for a day is forgotten."""
    nodes = [
        node
        for node in await asking.services.nodes.all()
        if asking.caller.allows_node(node)
        and has_labels(node.labels, as_mapping(query.label))
        and matches_any(node.node_id, query.node_id or ["*"])
        and query.status in (None, node.status)
    ]
    silent = [node for node in nodes if node.status == "silent" and node.is_expected]
    warnings = [
        Notice(
            code=ErrorCode.AGENT_UNREACHABLE,
            detail=f"Node {n.node_id} has sent no heartbeat for {n.silent_seconds:.0f} s.",
        )
        for n in silent[:50]
    ]
    return page_of(Node, [node.public() for node in nodes], lambda node: node.node_id, query, warnings)


@router.put("/nodes/{node_id}", status_code=204)
async def register_node(asking: Agent, node_id: NodeId, registration: Registration) -> None:
    """An agent's heartbeat, which is also its registration."""
    asking.caller.require_labels(registration.labels)
    peer = asking.request.client.host if asking.request.client else "127.0.0.1"
    registration.source_ip, registration.token_name = peer.removeprefix("::ffff:")[:64], asking.caller.name
    registration.host = registration.host or registration.source_ip
    nodes, agents = asking.services.nodes, asking.services.agents
    rival = await nodes.register(node_id, registration)
    # An agent that was killed may come back at once, but only on the token that it had.
    if (
        rival
        and rival.token_name == registration.token_name
        and await agents.is_gone(endpoint_of(node_id, rival))
    ):
        rival = await nodes.register(node_id, registration, replaces=rival.instance)
    if rival:
        raise FleetprofError(
            ErrorCode.NODE_CONFLICT,
            f"Another agent is online as node {node_id}.",
            "Give this one another --node-id, or stop the other. "
            f"A dead one's id is free after {SILENT_AFTER_SECONDS:g} s.",
        )
    asking.services.locator.forget(node_id)


@router.delete("/nodes/{node_id}", status_code=204)
async def forget_node(asking: Admin, node_id: NodeId) -> None:
    """For a node that is gone for good, so that batches stop naming it as missing. A live one comes back."""
    (await asking.services.locator.directory(asking.caller)).named(node_id)
    await asking.services.nodes.forget(node_id, asking.caller.name)
    asking.services.locator.forget(node_id)


@router.get("/doctor")
async def doctor(asking: Profiler, query: Annotated[DoctorQuery, Query()]) -> Diagnosis:
    """Runs the checks that come before a capture, on the node, without profiling."""
    directory = await asking.services.locator.directory(asking.caller)
    node = directory.named(query.node_id) if query.node_id else directory.sole()
    request = pb.DiagnoseRequest(pid=query.pid or 0)
    try:
        reply = await asking.services.agents.ask(node.endpoint, "Diagnose", request, _DIAGNOSE_SECONDS)
    except FleetprofError as error:
        checks = [Check(name="agent", status="failed", **error.problem.model_dump())]
    else:
        checks = [Check(name="agent", status="ok", detail=f"It answers at {node.endpoint.address}.")]
        checks += [
            Check(**{name: getattr(check, name) for name in Check.model_fields}) for check in reply.checks
        ]
    ok = all(check.status != "failed" for check in checks)
    return Diagnosis(node_id=node.node_id, pid=query.pid, ok=ok, checks=checks)
