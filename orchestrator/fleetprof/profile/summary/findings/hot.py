"""Findings about the function that takes most of the time or memory."""

from collections.abc import Iterator
from typing import NamedTuple

from fleetprof.common.text import format_value
from fleetprof.model.codes import FindingCode, WarningCode
from fleetprof.model.kinds import KINDS, TRACED_KINDS
from fleetprof.model.options import PAUSE_EFFECT
from fleetprof.model.summary import Finding, TopFunction
from fleetprof.profile.frames.location import describe_call, describe_frame
from fleetprof.profile.model import RARE_STACKS
from fleetprof.profile.summary.application import held_share
from fleetprof.profile.summary.findings.context import Context

_HOT_SHARE = 0.4
_COMPILED_SHARE = 0.5
_HOT_CPU = 0.1
_MIN_SAMPLES = 20
_NOTABLE_BYTES = 2**20


class _Hottest(NamedTuple):
    function: TopFunction
    value: float
    share: float
    # A clause that names its library call or, for a library function, its caller in the application.
    clause: str


def _hottest(context: Context) -> _Hottest | None:
    """One of the application's functions if possible, because that is the code that the user can change."""
    own = max(context.application, key=held_share, default=None)
    if own and held_share(own) >= _HOT_SHARE:
        return _Hottest(own, own.total_value, own.total_share, describe_call(own.spends_in, own.total_value))
    if not context.top or (top := context.top[0]).self_share < _HOT_SHARE:
        return None
    if top.function == RARE_STACKS.function:
        return None
    caller = None if top.application else top.caller
    return _Hottest(
        top, top.self_value, top.self_share, f", called from {describe_frame(caller)}" if caller else ""
    )


def hot_function(context: Context) -> Iterator[Finding]:
    profile = context.profile
    if profile.kind not in ("cpu", "gil") or not (hottest := _hottest(context)):
        return
    function, value, share, clause = hottest
    samples = sum(run.samples for run in profile.totals())
    # A large share of very little CPU time is not a problem.
    if samples < _MIN_SAMPLES or value < _HOT_CPU * profile.elapsed:
        return
    detail = f"{describe_frame(function)} takes {share:.0%} of the {KINDS[profile.kind].label} time{clause}"
    if any(warning.code == WarningCode.OVERCOUNTED for warning in profile.warnings):
        detail += ". That includes time spent waiting to run"
    yield Finding(
        code=FindingCode.HOT_FUNCTION,
        detail=detail + ".",
        evidence={**function.model_dump(), "samples": samples},
        next_step=context.commands.show(lines=function.function),
    )


def compiled_code(context: Context) -> Iterator[Finding]:
    profile = context.profile
    top = next(iter(context.top), None)
    if not top or top.self_share < _COMPILED_SHARE or top.self_value < _HOT_CPU * profile.elapsed:
        return
    # A merge may have given the function another process's path.
    calls = ((process, process.compiled_call) for process in profile.processes)
    found = [one for one, call in calls if call and (call.function, call.line) == (top.function, top.line)]
    if found and sum(run.samples for run in profile.totals()) >= _MIN_SAMPLES:
        yield Finding(
            code=FindingCode.COMPILED_CODE,
            detail=f"Most of the time is in compiled code that {describe_frame(top)} calls. "
            f"Native frames show what that code does, but they pause the process. {PAUSE_EFFECT}",
            evidence=top.model_dump(),
            next_step=context.commands.capture("cpu", max(found, key=lambda one: one.total), native=True),
        )


def top_allocator(context: Context) -> Iterator[Finding]:
    profile = context.profile
    if profile.kind not in TRACED_KINDS or not (hottest := _hottest(context)):
        return
    function, value, share, clause = hottest
    if value < _NOTABLE_BYTES:
        return
    where, size = describe_frame(function), format_value(value, "bytes")
    code, detail = FindingCode.LARGE_ALLOCATION, f"{where} held {size} at the peak"
    if profile.leaks:
        code = FindingCode.LEAK
        detail = f"{where} allocated {size} that was not freed in {profile.elapsed:.1f} s"
    yield Finding(
        code=code,
        detail=f"{detail}: {share:.0%} of the total{clause}.",
        evidence=function.model_dump(),
        next_step=context.commands.show(lines=function.function),
    )
