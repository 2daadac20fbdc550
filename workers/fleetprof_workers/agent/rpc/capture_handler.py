"""Handles one capture request: checks it, runs it, and builds the reply."""

import asyncio
import logging
from dataclasses import asdict
from functools import partial

from pydantic import ValidationError

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import BYTE_KINDS, DUMP_KINDS
from fleetprof.model.options import DEFAULT_DURATION, OPTIONS, CaptureOptions
from fleetprof.model.probe import CaptureReply
from fleetprof.profile.result import pack_to_fit
from fleetprof.profile.size_limits import MAX_RESULT_BYTES, MAX_UNPACKED_BYTES
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.agent.flight.past import capture_past, find_history, mark_start, window_of
from fleetprof_workers.agent.flight.recorder import FlightRecorder
from fleetprof_workers.agent.rpc.allowed_options import check_options
from fleetprof_workers.agent.rpc.ledger import Outcome
from fleetprof_workers.probe import captures
from fleetprof_workers.probe.capture.context import START_TIMEOUT_SECONDS, Capture, NodeResources
from fleetprof_workers.probe.capture.locks import Stopped
from fleetprof_workers.probe.kinds.sampled.capture import capture_samples
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import Sampler

log = logging.getLogger(__name__)

_INLINE_FRAMES = 500


async def handle_capture(
    node: NodeResources,
    sampler: Sampler,
    flight: FlightRecorder,
    request: pb.GetProfilingStatsRequest,
    stop: asyncio.Event,
    shutting_down: asyncio.Event,
) -> Outcome:
    """Never raises. A failure gets its code here at the latest, and is returned in the reply."""
    reply, capture, packed, handed_back = CaptureReply(), None, b"", False

    def why_stopped() -> str:
        reply.cancelled = not shutting_down.is_set()
        return "The capture was cancelled" if reply.cancelled else "The agent was shut down"

    try:
        options = _options(request)
        # A recording is read even during shutdown: it is quick, and a dead process's is requested only once.
        is_last_chance = options.looks_back and shutting_down.is_set()
        if (stop.is_set() or shutting_down.is_set()) and not is_last_chance:
            raise Stopped
        check_options(flight.settings, options)
        window = window_of(options, request.age_seconds) if options.looks_back else None
        history = window and find_history(flight, request.pid, request.process_key, window)
        capture = _prepare(node, request, options, stop, history.target if history else None)
        context = {"profiling_id": request.profiling_id}
        log.info("capturing %s of pid %d", options.kind, capture.target.pid, extra=context)
        if window:
            await capture_past(capture, flight, history, window)
        else:
            method = captures.method_of(options.kind)
            if options.before:
                method = partial(capture_samples, add_past=await mark_start(capture, flight))
            await captures.take(capture, sampler, method, why_stopped)
        pack = partial(_pack, capture, request.max_result_bytes or MAX_RESULT_BYTES)
        # A dump of a few threads is packed sooner than a thread would wake.
        is_small = options.kind in DUMP_KINDS and sum(map(len, capture.profile.stacks)) < _INLINE_FRAMES
        packed = pack() if is_small and not options.locals else await asyncio.to_thread(pack)
    except Stopped:
        reply.cancelled = not shutting_down.is_set()
        if shutting_down.is_set():
            # A memory profile or a census may have begun. The other kinds keep whatever they have read.
            handed_back = not capture or capture.options.kind not in BYTE_KINDS
            detail = "The agent was shut down before the capture had a result."
            reply.error = FleetprofError(ErrorCode.AGENT_RESTARTED, detail).problem
    except Exception as error:
        reply.error = captures.problem_of(error, request.profiling_id)
    if capture:
        captures.describe(capture, reply)
    fields = {name: value for name, value in asdict(reply).items() if name != "parts"}
    return pb.GetProfilingStatsReply(**fields, handed_back=handed_back), packed


def _pack(capture: Capture, max_bytes: int) -> bytes:
    captures.mask_profile(capture)
    return pack_to_fit(capture.profile, capture.attachments, max_bytes, capture.max_unpacked_bytes)


def _prepare(
    node: NodeResources,
    request: pb.GetProfilingStatsRequest,
    options: CaptureOptions,
    stop: asyncio.Event,
    recorded: TargetProcess | None,
) -> Capture:
    """A `recorded` process has passed the checks already, and may have died since."""
    return Capture(
        node=node,
        target=recorded
        or checks.admit(
            node.settings, request.pid, process_key=request.process_key, request_age=request.age_seconds
        ),
        options=options.for_probe(),
        in_batch=request.in_batch,
        start_timeout=request.start_timeout_seconds or START_TIMEOUT_SECONDS,
        max_unpacked_bytes=request.max_unpacked_bytes or MAX_UNPACKED_BYTES,
        stop=stop,
    )


def _options(request: pb.GetProfilingStatsRequest) -> CaptureOptions:
    # In proto3 a field that was left out reads as zero or empty.
    given = {name: value for name in OPTIONS if (value := getattr(request, name))}
    given["kind"] = request.kind or "cpu"
    given["duration"] = request.duration_seconds or request.duration or DEFAULT_DURATION
    try:
        return CaptureOptions.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        raise FleetprofError(
            ErrorCode.INVALID_REQUEST,
            f"The agent refused the request: {' '.join(map(str, first['loc']))} {first['msg']}.",
            "Correct it. If a worker sent it, check that all parts run one release of fleetprof.",
        ) from error
