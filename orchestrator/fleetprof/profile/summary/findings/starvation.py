"""The finding about a process that is short of CPU."""

from collections.abc import Iterator

from fleetprof.common.text import format_value, plural
from fleetprof.model.codes import FindingCode
from fleetprof.model.next_step import NextStep
from fleetprof.model.summary import Finding
from fleetprof.profile.model import Process
from fleetprof.profile.summary.findings.context import Context
from fleetprof.profile.summary.findings.idle import is_idle

# Time without a core: as a share of the time that threads wanted one, and of the whole capture.
_STARVED_SHARE = 0.25
_STARVED_TIME = 0.1


def _starved_seconds(process: Process) -> float:
    """Some kernels count throttled time as waiting for a core too, so the two aren't added up."""
    seconds = max(process.run_queue_seconds or 0.0, process.throttled_seconds or 0.0)
    wanted = seconds + (process.cpu_seconds or 0.0)
    is_starved = seconds > max(_STARVED_SHARE * wanted, _STARVED_TIME * process.elapsed)
    return seconds if is_starved and not is_idle(process) else 0.0


def cpu_starved(context: Context) -> Iterator[Finding]:
    profile = context.profile
    starved = sorted(filter(_starved_seconds, profile.processes), key=_starved_seconds, reverse=True)
    if not starved:
        return
    process = starved[0]
    waited, throttled, ran = (
        _starved_seconds(process),
        process.throttled_seconds or 0.0,
        process.cpu_seconds or 0.0,
    )
    if throttled >= waited / 2:
        cause = f"its cgroup's CPU limit throttled it for {format_value(throttled, 'seconds')}"
        remedy = "Raise the limit, or use less CPU."
    else:
        cause = f"its threads waited {format_value(waited, 'seconds')} for a core"
        remedy = "Give it more cores, or run less beside it."
    others = f" This is also true of {plural(len(starved) - 1, 'other process')}." if starved[1:] else ""
    yield Finding(
        code=FindingCode.CPU_STARVED,
        detail=f"Pid {process.pid} is short of CPU: in {process.elapsed:.1f} s it ran for "
        f"{format_value(ran, 'seconds')}, and {cause}.{others} {remedy}",
        evidence={
            **process.model_dump(include={"pid", "cpu_seconds", "run_queue_seconds", "throttled_seconds"}),
            "elapsed": round(process.elapsed, 3),
            "starved_processes": len(starved),
        },
        next_step=NextStep(action="ps", node_id=process.node_id),
    )
