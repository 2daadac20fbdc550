"""Handles one capture request: checks it, runs it, and builds the reply."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

import zstandard
from pydantic import ValidationError

from fleetprof.common.errors import FleetprofError
from fleetprof.common.masking.fields import mask_model
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.kinds import DUMP_KINDS, KINDS, UNTIMED_KINDS
from fleetprof.model.options import DEFAULT_DURATION, OPTIONS, CaptureOptions
from fleetprof.profile import result
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.agent.capture.context import Capture, NodeResources
from fleetprof_workers.agent.capture.locks import Stopped
from fleetprof_workers.agent.capture.stopped_processes import how_to_resume, mark_stopped
from fleetprof_workers.agent.flight.recorder import FlightRecorder
from fleetprof_workers.agent.kinds.heap.capture import capture_heap
from fleetprof_workers.agent.kinds.memory.capture import capture_memory
from fleetprof_workers.agent.kinds.sampled.capture import capture_samples
from fleetprof_workers.agent.kinds.sampled.past import capture_past, find_history, window_of
from fleetprof_workers.agent.kinds.stacks.capture import capture_stacks
from fleetprof_workers.agent.preflight import checks, policy
from fleetprof_workers.agent.process.target import TargetProcess
from fleetprof_workers.agent.rpc.ledger import Outcome
from fleetprof_workers.agent.samplers.base import Sampler

log = logging.getLogger(__name__)

_START_TIMEOUT_SECONDS = 600.0
_INLINE_FRAMES = 500


def _methods(flight: FlightRecorder) -> dict[str, Callable[[Capture, Sampler], Awaitable[None]]]:
    """By the `method` in the table of kinds."""
    return {
        "sampled": partial(capture_samples, flight=flight),
        "dump": capture_stacks,
        "traced": capture_memory,
        "census": capture_heap,
    }


async def handle_capture(
    node: NodeResources,
    sampler: Sampler,
    flight: FlightRecorder,
    request: pb.GetProfilingStatsRequest,
    stop: asyncio.Event,
    shutting_down: asyncio.Event,
) -> Outcome:
    """Never raises. A failure gets its code here at the latest, and is returned in the reply."""
    reply = pb.GetProfilingStatsReply()
    context = {"profiling_id": request.profiling_id}
    capture = None
    packed = b""
    try:
        options = _options(request)
        # A recording is read even during shutdown: it is quick, and a dead process's is requested only once.
        is_last_chance = options.looks_back and shutting_down.is_set()
        if (stop.is_set() or shutting_down.is_set()) and not is_last_chance:
            raise Stopped
        window = window_of(options, request.age_seconds) if options.looks_back else None
        history = window and find_history(flight, request.pid, request.process_key, window)
        capture = _prepare(node, request, options, stop, history.target if history else None)
        log.info("capturing %s of pid %d", capture.options.kind, capture.target.pid, extra=context)
        if window:
            await capture_past(capture, flight, history, window)
        else:
            await _methods(flight)[KINDS[options.kind].method](capture, sampler)
        if stop.is_set() and capture.profile.partial and not window:
            cause = "The agent was shut down" if shutting_down.is_set() else "The capture was cancelled"
            capture.warn(WarningCode.STOPPED_EARLY, f"{cause} after {capture.profile.elapsed:.1f} s.")
            reply.cancelled = not shutting_down.is_set()
        if not window:
            await mark_stopped(capture)
        pack = partial(_pack, capture, request.max_result_bytes or result.MAX_RESULT_BYTES)
        # A dump of a few threads is packed sooner than a thread would wake.
        is_small = (
            capture.options.kind in DUMP_KINDS and sum(map(len, capture.profile.stacks)) < _INLINE_FRAMES
        )
        packed = pack() if is_small and not capture.options.locals else await asyncio.to_thread(pack)
    except Stopped:
        if shutting_down.is_set():
            detail = "The agent was shut down before the capture began."
            reply.error.CopyFrom(
                pb.Problem(code=ErrorCode.AGENT_RESTARTED, detail=detail, remedy="Submit it again.")
            )
        else:
            reply.cancelled = True
    except FleetprofError as error:
        log.info("capture failed: %s: %s", error.code, error.detail, extra=context)
        reply.error.CopyFrom(pb.Problem(**error.problem.model_dump()))
    except Exception as error:
        log.exception("capture crashed", extra=context)
        detail = f"The agent had an internal error ({type(error).__name__})."
        remedy = "Its log has the traceback under this profiling_id. Please report it."
        reply.error.CopyFrom(pb.Problem(code=ErrorCode.PROFILER_FAILED, detail=detail, remedy=remedy))
    if capture:
        if reply.HasField("error") and (sentence := how_to_resume(capture.target.pid)):
            reply.error.detail += f" {sentence}"
        _describe(capture, reply)
    return reply, packed


def _pack(capture: Capture, max_bytes: int) -> bytes:
    """If the result is too large, drops attachments, the largest first, to keep the profile."""
    attachments = capture.attachments
    while True:
        profile = mask_model(capture.profile, capture.node.settings.labels)
        profile.masked = True
        try:
            return result.pack(
                profile,
                attachments,
                max_bytes=max_bytes,
                max_unpacked_bytes=capture.max_unpacked_bytes,
            )
        except FleetprofError as error:
            if error.code != ErrorCode.RESULT_TOO_LARGE or not attachments:
                raise
            # Compare packed or unpacked sizes, whichever limit was exceeded.
            unpacked = sum(map(len, attachments.values())) > capture.max_unpacked_bytes
            sizes = {
                name: len(part if unpacked else zstandard.compress(part))
                for name, part in attachments.items()
            }
            name = max(sizes, key=sizes.__getitem__)
            del attachments[name]
            capture.warn(WarningCode.ATTACHMENT_DROPPED, f"The format `{name}` was left out. {error.detail}")


def _prepare(
    node: NodeResources,
    request: pb.GetProfilingStatsRequest,
    options: CaptureOptions,
    stop: asyncio.Event,
    recorded: TargetProcess | None,
) -> Capture:
    """A `recorded` process has passed the checks already, and may have died since."""
    settings = node.settings
    policy.check_options(settings, options)
    asked = options.duration
    options.duration = min(asked, settings.max_duration)
    capture = Capture(
        node=node,
        target=recorded
        or checks.admit(
            settings, request.pid, process_key=request.process_key, request_age=request.age_seconds
        ),
        options=options,
        in_batch=request.in_batch,
        start_timeout=request.start_timeout_seconds or _START_TIMEOUT_SECONDS,
        max_unpacked_bytes=request.max_unpacked_bytes or result.MAX_UNPACKED_BYTES,
        stop=stop,
    )
    if options.duration < asked and options.kind not in UNTIMED_KINDS and not options.looks_back:
        capture.warn(
            WarningCode.DURATION_CAPPED,
            f"This node allows {options.duration:g} s, not {asked:g} (--max-duration).",
        )
    return capture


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


def _describe(capture: Capture, reply: pb.GetProfilingStatsReply) -> None:
    target, profile = capture.target, capture.profile
    process = capture.new_process(target)
    python = target.python_build or next((member.python for member in profile.processes), "")
    reply.process.CopyFrom(
        pb.Process(pid=target.pid, command=process.command, python=python, labels=process.labels)
    )
    reply.warnings.extend(pb.Notice(code=warning.code, detail=warning.detail) for warning in profile.warnings)
    # For the lists, which read no results. The result itself has a finding.
    for ended in (process.exit for process in profile.processes if process.exit):
        code = WarningCode.TARGET_DIED if ended.is_death else WarningCode.TARGET_EXITED
        reply.warnings.add(code=code, detail=ended.sentence)
    if capture.paused_seconds is not None:
        reply.paused_seconds = capture.paused_seconds
    if profile.started_at:
        reply.started_at = profile.started_at.timestamp()
