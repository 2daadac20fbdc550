"""Converts a record to the agent's request, and the agent's reply to the capture's completion."""

import math
from typing import Any

from fleetprof.common.errors import FleetprofError, Notice, Problem
from fleetprof.common.text import printable, shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.options import OPTIONS
from fleetprof.model.records import ProcessInfo
from fleetprof.store.stored_record import Outcome
from fleetprof.store.worker_store import Completion, LeasedCapture
from fleetprof_protos.v1 import reporter_pb2 as pb

_MAX_TIMESTAMP = 2**33


def request_for(capture: LeasedCapture) -> pb.GetProfilingStatsRequest:
    record = capture.record
    try:
        spec = record.spec
        options: dict[str, Any] = {name: spec.options.get(name) for name in OPTIONS}
        return pb.GetProfilingStatsRequest(
            pid=spec.pid or 0,
            kind=spec.options["kind"],
            duration_seconds=spec.options["duration"],
            profiling_id=record.id,
            agent_instance="" if spec.looks_back else record.instance or "",
            process_key=spec.process_key or "",
            age_seconds=capture.age_seconds,
            in_batch=record.batch is not None,
            start_timeout_seconds=record.start_timeout,
            max_result_bytes=spec.max_result_bytes,
            max_unpacked_bytes=spec.max_unpacked_bytes,
            **options,
        )
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        # Fail only this capture. Otherwise its job would crash every worker that claims it.
        detail = f"The request can't be sent to an agent: {shorten(printable(str(error)), 200)}."
        raise FleetprofError(ErrorCode.INVALID_REQUEST, detail, "Submit it with smaller values.") from error


def completion_of(profiling_id: str, reply: pb.GetProfilingStatsReply, result: bytes) -> Completion:
    outcome = Outcome(
        warnings=[Notice(code=warning.code, detail=warning.detail) for warning in reply.warnings]
    )
    if reply.HasField("process"):
        outcome.pid = reply.process.pid
        outcome.process = ProcessInfo.model_validate(reply.process, from_attributes=True)
    if reply.HasField("paused_seconds") and math.isfinite(reply.paused_seconds):
        outcome.paused_seconds = round(reply.paused_seconds, 4)
    if reply.HasField("error"):
        outcome.error = Problem(code=reply.error.code, detail=reply.error.detail, remedy=reply.error.remedy)
    elif not (result or reply.cancelled):
        detail = "The agent sent neither a result nor an error."
        outcome.error = FleetprofError(ErrorCode.PROFILER_FAILED, detail).problem
    status = "failed" if outcome.error else "cancelled" if reply.cancelled else "finished"
    # An invalid time would make the record, and every list that contains it, unreadable.
    started_at = reply.started_at if 0 < reply.started_at < _MAX_TIMESTAMP else 0.0
    return Completion(profiling_id, status, outcome, b"" if outcome.error else result, started_at)
