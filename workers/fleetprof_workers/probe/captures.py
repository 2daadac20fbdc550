"""The steps that every capture takes, whether an agent or the command line has asked for it."""

import logging
from collections.abc import Awaitable, Callable
from importlib import import_module

from fleetprof.common.errors import FleetprofError, Notice, Problem
from fleetprof.common.masking.fields import mask_model
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.kinds import KINDS, UNTIMED_KINDS
from fleetprof.model.probe import CapturedProcess, CaptureReply
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.capture.stopped_processes import how_to_resume, mark_stopped
from fleetprof_workers.probe.samplers.base import Sampler
from fleetprof_workers.probe.wording import the_profiler, worded

log = logging.getLogger(__name__)

Method = Callable[[Capture, Sampler], Awaitable[None]]

# The folder under `kinds` and the function, by the `method` in the table of kinds.
_METHODS = {
    "sampled": ("sampled", "capture_samples"),
    "dump": ("stacks", "capture_stacks"),
    "traced": ("memory", "capture_memory"),
    "census": ("heap", "capture_heap"),
}


def method_of(kind: str) -> Method:
    """Imported on first use, since a probe that is sent to a host has to compile all that it imports."""
    folder, function = _METHODS[KINDS[kind].method]
    method: Method = getattr(import_module(f"{__package__}.kinds.{folder}.capture"), function)
    return method


async def take(capture: Capture, sampler: Sampler, method: Method, why_stopped: Callable[[], str]) -> None:
    """Fills in the profile. `why_stopped` begins the warning for a capture that is ended early."""
    options, limit = capture.options, capture.node.settings.max_duration
    if options.duration > limit and options.kind not in UNTIMED_KINDS:
        detail = f"This node allows {limit:g} s, not {options.duration:g}{worded(' (--max-duration)')}."
        capture.warn(WarningCode.DURATION_CAPPED, detail)
        options.duration = limit
    await method(capture, sampler)
    if capture.stop.is_set() and capture.profile.partial:
        capture.warn(WarningCode.STOPPED_EARLY, f"{why_stopped()} after {capture.profile.elapsed:.1f} s.")
    await mark_stopped(capture)


def mask_profile(capture: Capture) -> None:
    """The last step before a profile leaves the node."""
    capture.profile = mask_model(capture.profile, capture.node.settings.labels)
    capture.profile.masked = True


def problem_of(error: Exception, profiling_id: str = "") -> Problem:
    """Call it while the error is being handled."""
    context = {"profiling_id": profiling_id}
    if isinstance(error, FleetprofError):
        log.info("capture failed: %s: %s", error.code, error.detail, extra=context)
        return error.problem
    log.exception("capture crashed", extra=context)
    return Problem(
        code=ErrorCode.PROFILER_FAILED,
        detail=f"{the_profiler()} had an internal error ({type(error).__name__}).",
        remedy=worded("Its log has the traceback under this profiling_id. ") + "Please report it.",
    )


def describe(capture: Capture, reply: CaptureReply) -> None:
    """Adds what a record shows, also of a capture that has failed."""
    target, profile = capture.target, capture.profile
    if reply.error and (sentence := how_to_resume(target.pid)):
        reply.error.detail += f" {sentence}"
    process = capture.new_process(target)
    python = target.python_build or next((member.python for member in profile.processes), "")
    reply.process = CapturedProcess(
        pid=target.pid, command=process.command, python=python, labels=process.labels
    )
    reply.warnings = list(profile.warnings)
    # For the lists, which read no results. The result itself has a finding.
    for ended in (process.exit for process in profile.processes if process.exit):
        code = WarningCode.TARGET_DIED if ended.is_death else WarningCode.TARGET_EXITED
        reply.warnings.append(Notice(code=code, detail=ended.sentence))
    reply.paused_seconds = capture.paused_seconds
    reply.started_at = profile.started_at.timestamp() if profile.started_at else 0.0
