"""Findings about the function that takes most of the time or memory."""

from collections.abc import Iterator
from typing import NamedTuple

from fleetprof.common.text import format_value
from fleetprof.model.codes import FindingCode, WarningCode
from fleetprof.model.kinds import KINDS, TRACED_KINDS
from fleetprof.model.summary import TopFunction
from fleetprof.profile.findings.context import Context, Found
from fleetprof.profile.frames.location import describe_call, describe_frame
from fleetprof.profile.meaning.known_frames import roles
from fleetprof.profile.tables.application import held_share

_HOT_SHARE = 0.4
_IMPORT_SHARE, _IMPORTS_NAMED = 0.5, 3
HOT_CPU = 0.1
MIN_SAMPLES = 20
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
    # An event loop that has little to do spends most of it in `select`.
    if not top.file or "select" in roles((top.function, top.file, top.line)):
        return None
    caller = None if top.application else top.caller
    clause = f", called from {describe_frame(caller)}" if caller else ""
    return _Hottest(top, top.self_value, top.self_share, clause)


def hot_function(context: Context) -> Iterator[Found]:
    profile = context.profile
    if profile.kind not in ("cpu", "gil") or not (hottest := _hottest(context)):
        return
    function, value, share, clause = hottest
    samples = sum(run.samples for run in profile.totals())
    # A large share of very little CPU time is not a problem.
    if samples < MIN_SAMPLES or value < HOT_CPU * profile.elapsed or context.is_light_load:
        return
    detail = f"{describe_frame(function)} takes {share:.0%} of the {KINDS[profile.kind].label} time{clause}"
    if any(warning.code == WarningCode.OVERCOUNTED for warning in profile.warnings):
        detail += ". That includes time spent waiting to run"
    yield Found(
        code=FindingCode.HOT_FUNCTION,
        detail=detail + ".",
        evidence={**function.model_dump(), "samples": samples},
        next_step=context.steps.lines(function.function, function.file),
    )


def top_allocator(context: Context) -> Iterator[Found]:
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
    yield Found(
        code=code,
        detail=f"{detail}: {share:.0%} of the total{clause}.",
        evidence=function.model_dump(),
        next_step=context.steps.lines(function.function, function.file),
    )


def slow_imports(context: Context) -> Iterator[Found]:
    imports, busy = context.imports, context.busy_value
    seconds = sum(each.value for each in imports)
    samples = sum(run.samples for run in context.profile.totals())
    if seconds <= _IMPORT_SHARE * busy or samples < MIN_SAMPLES:
        return
    named = ", ".join(
        f"{each.module} {format_value(each.value, 'seconds')}" for each in imports[:_IMPORTS_NAMED]
    )
    yield Found(
        code=FindingCode.SLOW_IMPORTS,
        detail=f"Imports take {seconds / busy:.0%} of the {context.measure}: {named}. "
        "A module that is seldom needed can be imported where it is used.",
        evidence={"share": round(seconds / busy, 3), "imports": [each.model_dump() for each in imports]},
        next_step=context.steps.open(),
    )
