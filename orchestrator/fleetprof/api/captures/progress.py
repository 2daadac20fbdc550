"""Asks an agent how far a census has come. Progress is not stored, so it is free while nobody looks."""

from fleetprof.agent_client import Agents
from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import shorten
from fleetprof.model.kinds import CENSUS_KINDS
from fleetprof.model.records import Progress
from fleetprof.store.nodes import Nodes
from fleetprof.store.stored_record import StoredRecord
from fleetprof_protos.v1 import reporter_pb2 as pb

# The record's reply waits for this call.
_TIMEOUT_SECONDS = 0.5
_DETAIL_LENGTH = 200


async def progress_of(record: StoredRecord, nodes: Nodes, agents: Agents) -> Progress | None:
    if record.type != "profile" or record.status != "running" or record.spec.kind not in CENSUS_KINDS:
        return None
    try:
        if not (node := await nodes.get(record.node)):
            return None
        request = pb.GetProgressRequest(profiling_id=record.id)
        reply = await agents.call(node.endpoint, "GetProgress", request, _TIMEOUT_SECONDS)
    except FleetprofError:
        return None
    share = round(reply.share, 3) if 0 <= reply.share <= 1 else 0.0
    return Progress(detail=shorten(reply.detail, _DETAIL_LENGTH), share=share) if reply.detail else None
