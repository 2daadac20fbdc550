"""Asks a reader for native frames, and says what they cost and where they are missing."""

from collections.abc import Sequence

from fleetprof.model.codes import WarningCode
from fleetprof.model.kinds import PAUSE_EFFECT
from fleetprof_workers.probe import arch
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import warn_no_native
from fleetprof_workers.probe.samplers.builtin.reader.messages import NativeReport, ReaderJob

_MISSED_SHARE = 0.1
PERF_REMEDY = "Perf events need CAP_PERFMON, or kernel.perf_event_paranoid 2 or less outside a container."


def ask_for(job: ReaderJob, capture: Capture, target: TargetProcess) -> None:
    options = capture.options
    if options.native and not arch.IS_KNOWN:
        warn_no_native(capture, target.pid, "they can be read only on x86-64 and arm64")
    elif options.native:
        job.update({"native": True, "may_stop": options.may_pause and not target.reason_not_to_pause()})


def add_warnings(capture: Capture, pid: int, reports: Sequence[NativeReport]) -> None:
    stacks, missed = sum(each["stacks"] for each in reports), sum(each["missed"] for each in reports)
    no_events = next((each["no_events"] for each in reports if each["no_events"]), "")
    if no_tables := next((each["no_tables"] for each in reports if each["no_tables"]), ""):
        detail = f"The native frames of pid {pid} lack their callers, because {no_tables}."
        capture.warn(WarningCode.NATIVE_UNAVAILABLE, detail)
    if any(each["stops"] for each in reports):
        capture.warn(
            WarningCode.TARGET_PAUSED,
            f"Running threads of pid {pid} were stopped briefly for their native frames, because "
            f"{no_events}. {PAUSE_EFFECT} {PERF_REMEDY}",
        )
    elif missed > _MISSED_SHARE * stacks:
        why = (
            f"{no_events}. {PERF_REMEDY}"
            if no_events
            else "the thread waited for a core, or was in the kernel."
        )
        detail = f"{missed / stacks:.0%} of the stacks of pid {pid} have no native frames, because {why}"
        capture.warn(WarningCode.NATIVE_UNAVAILABLE, detail)
