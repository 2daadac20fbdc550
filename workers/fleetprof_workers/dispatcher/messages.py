"""From a record to the agent's request, and from the agent's reply to the record's ending."""

import math
from typing import Any

from fleetprof.common.errors import FleetprofError, Notice, Problem
from fleetprof.common.text import printable, shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.options import OPTIONS
from fleetprof.model.records import ProcessInfo
from fleetprof.store.leases import Ending, Route
from fleetprof.store.stored_record import Outcome
from fleetprof_protos.v1 import reporter_pb2 as pb

_LAST_TIME = 2**33


def request_for(route: Route) -> pb.GetProfilingStatsRequest:
    try:
        return _request_for(route)
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        # Or this one job would end every worker that takes it.
        detail = f"The request can't be put to an agent: {shorten(printable(str(error)), 200)}."
        raise FleetprofError(
            ErrorCode.INVALID_REQUEST, detail, "Submit it again with smaller values."
        ) from error


def _request_for(route: Route) -> pb.GetProfilingStatsRequest:
    record, spec = route.record, route.record.spec
    options: dict[str, Any] = {name: spec.options.get(name) for name in ("kind", *OPTIONS)}
    return pb.GetProfilingStatsRequest(
        pid=spec.pid or 0,
        duration=round(spec.options["duration"]),
        duration_seconds=spec.options["duration"],
        profiling_id=record.id,
        agent_instance=record.fields["instance"],
        process_key=spec.process_key or "",
        age_seconds=route.age_seconds,
        in_batch="batch" in record.fields,
        start_timeout_seconds=float(record.fields[ErrorCode.START_TIMEOUT]),
        max_result_bytes=spec.max_result_bytes,
        max_unpacked_bytes=spec.max_unpacked_bytes,
        **options,
    )


def ending_of(profiling_id: str, reply: pb.GetProfilingStatsReply, result: bytes) -> Ending:
    outcome = Outcome(
        warnings=[Notice(code=warning.code, detail=warning.detail) for warning in reply.warnings]
    )
    if reply.HasField("process"):
        process = reply.process
        outcome.pid = process.pid
        outcome.process = ProcessInfo(
            command=process.command, python=process.python, labels=dict(process.labels)
        )
    if reply.HasField("paused_seconds") and math.isfinite(reply.paused_seconds):
        outcome.paused_seconds = round(reply.paused_seconds, 4)
    if reply.HasField("error"):
        outcome.error = Problem(code=reply.error.code, detail=reply.error.detail, remedy=reply.error.remedy)
    elif not (result or reply.cancelled):
        outcome.error = Problem(
            code=ErrorCode.PROFILER_FAILED,
            detail="The agent sent neither a result nor an error.",
            remedy="Upgrade it.",
        )
    status = "failed" if outcome.error else "cancelled" if reply.cancelled else "finished"
    # A time that isn't one would make the record, and every list that holds it, unreadable.
    started_at = reply.started_at if 0 < reply.started_at < _LAST_TIME else 0.0
    return Ending(profiling_id, status, outcome, b"" if outcome.error else result, started_at)


def failure(profiling_id: str, error: FleetprofError) -> Ending:
    return Ending(profiling_id, "failed", Outcome(error=error.problem))


def unregistered(node_id: str) -> FleetprofError:
    return FleetprofError(
        ErrorCode.AGENT_UNREACHABLE,
        f"Node {node_id} is no longer registered.",
        "Start its agent, and submit again.",
    )


def restarted(node_id: str) -> FleetprofError:
    return FleetprofError(
        ErrorCode.AGENT_RESTARTED,
        f"The agent of node {node_id} restarted after this capture was sent to it, so the capture is lost.",
    )


def foreign_job() -> FleetprofError:
    return FleetprofError(
        ErrorCode.PROFILER_FAILED,
        "This capture's RQ job was deleted or changed by something other than fleetprof.",
        "Submit it again, and check what else writes to this Redis.",
    )
