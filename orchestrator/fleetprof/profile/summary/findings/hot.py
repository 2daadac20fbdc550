"""Findings about the function that takes most of the time or memory."""

from collections.abc import Iterator

from fleetprof.common.text import format_value
from fleetprof.model.codes import FindingCode, WarningCode
from fleetprof.model.kinds import KINDS, TRACED_KINDS
from fleetprof.model.summary import Finding, TopFunction
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.summary.findings.context import Context

_HOT_SHARE = 0.4
_HOT_CPU = 0.1
_MIN_SAMPLES = 20
_NOTABLE_BYTES = 2**20


def _called_from(function: TopFunction) -> str:
    """For a library function, a clause that names its caller in the application."""
    caller = None if function.application else function.caller
    return f", called from {describe_frame(caller)}" if caller else ""


def hot_function(context: Context) -> Iterator[Finding]:
    profile, top = context.profile, context.top
    if profile.kind not in ("cpu", "gil") or not top:
        return
    hottest = top[0]
    samples = sum(run.samples for run in profile.totals())
    # A large share of very little CPU time is not a problem.
    heavy = hottest.self_value >= _HOT_CPU * profile.elapsed
    if samples < _MIN_SAMPLES or hottest.self_share < _HOT_SHARE or not heavy:
        return
    label = KINDS[profile.kind].label
    detail = f"{describe_frame(hottest)} takes {hottest.self_share:.0%} of the {label} time"
    detail += _called_from(hottest)
    if any(warning.code == WarningCode.OVERCOUNTED for warning in profile.warnings):
        detail += ". That includes time spent waiting to run"
    yield Finding(
        code=FindingCode.HOT_FUNCTION,
        detail=detail + ".",
        evidence={**hottest.model_dump(), "samples": samples},
        next_command=context.commands.show("--focus", hottest.function),
    )


def top_allocator(context: Context) -> Iterator[Finding]:
    profile, top = context.profile, context.top
    if profile.kind not in TRACED_KINDS or not top:
        return
    largest = top[0]
    if largest.self_value < _NOTABLE_BYTES or largest.self_share < _HOT_SHARE:
        return
    size = format_value(largest.self_value, "bytes")
    caller = _called_from(largest)
    where = describe_frame(largest) + (caller and f"{caller},")
    code, detail = FindingCode.LARGE_ALLOCATION, f"{where} held {size} at the peak"
    if profile.leaks:
        code = FindingCode.LEAK
        detail = f"{where} allocated {size} that was not freed in {profile.elapsed:.1f} s"
    yield Finding(
        code=code,
        detail=f"{detail}: {largest.self_share:.0%} of the total.",
        evidence=largest.model_dump(),
        next_command=context.commands.show("--focus", largest.function),
    )
