"""What the two results of a diff may have missed, and which changes that could explain."""

from collections.abc import Iterator

from fleetprof.common.errors import Notice
from fleetprof.model.codes import WarningCode
from fleetprof.model.diff import Diff
from fleetprof.model.kinds import CENSUS_KINDS, SAMPLED_KINDS, TRACED_KINDS
from fleetprof.profile.model import Profile
from fleetprof.profile.tables.heap import censuses_of

# A result with one of these lacks a part of what its process did or held.
_GAPS = {
    WarningCode.CAPTURE_TOO_LARGE,
    WarningCode.HEAP_CHANGED,
    WarningCode.HEAP_PARTIAL,
    WarningCode.PROCESS_SKIPPED,
    WarningCode.TRACING_INTERRUPTED,
    WarningCode.UNDERCOUNTED,
}
# These are gaps only if the other result doesn't have them too.
_NARROWER = {WarningCode.GIL_ONLY, WarningCode.NATIVE_UNAVAILABLE}
# A value counts as new if the base had less than this share of it.
_NEW_SHARE = 0.01


def carried_warnings(base: Profile, new: Profile) -> Iterator[Notice]:
    for name, side, other in (("base", base, new), ("new", new, base)):
        if side.partial:
            yield Notice(code=WarningCode.PARTIAL, detail=f"The {name} result is incomplete.")
        only_here = _codes(side) - _codes(other)
        for code, detail in dict.fromkeys((each.code, each.detail) for each in side.warnings):
            if code == WarningCode.TORN_STACKS and code in only_here and side.kind in SAMPLED_KINDS:
                yield Notice(
                    code=WarningCode.SAMPLING_DIFFERS,
                    detail=f"Only the {name} result may have torn stacks, which changed while they were "
                    "read. That can move time between short functions and their callers.",
                )
            elif code != WarningCode.ATTACHMENT_DROPPED:
                yield Notice(code=code, detail=f"{name.capitalize()}: {detail}")
        if side.trace_python_allocators and not other.trace_python_allocators:
            detail = f"Only the {name} result traced small objects, with `trace_python_allocators`."
            yield Notice(code=WarningCode.SAMPLING_DIFFERS, detail=detail)


def _codes(profile: Profile) -> set[str]:
    return {warning.code for warning in profile.warnings}


def has_gaps(side: Profile, other: Profile) -> bool:
    """Two runs of a command are both partial, since each ends when the command does."""
    return bool(
        _codes(side) & _GAPS
        or (_codes(side) - _codes(other)) & _NARROWER
        or (side.partial and not other.partial)
        or (other.trace_python_allocators and not side.trace_python_allocators)
    )


def doubt_about(diff: Diff, base: Profile, new: Profile, before: float, after: float) -> str | None:
    """Why the growth of a value may not be real."""
    is_new, is_doubtful = before < _NEW_SHARE * after, has_gaps(base, new)
    if diff.kind in CENSUS_KINDS:
        # A missed read loses objects, or moves them to another holder. The kernel's count can confirm growth.
        is_confirmed = (diff.new.rss_bytes or 0) - (diff.base.rss_bytes or 0) > (after - before) / 2
        if (is_doubtful or has_gaps(new, base)) and (is_new or not is_confirmed):
            return "a census missed some objects, as its warning says. Take both again"
        has_new_holder = any(
            not each.base_value and each.points > diff.max_regression for each in diff.holders
        )
        if has_new_holder and not is_confirmed and any(each.skipped_objects for each in censuses_of(base)):
            return "RSS didn't grow as much, and the base skipped some objects. Take both again"
        if is_new and diff.new.total - diff.base.total < (after - before) / 2:
            return "other holders shrank, so these may be the same objects under another name"
    # Unlike times, traced sizes are not scaled, so a gap makes every one of them too low.
    elif is_doubtful and (is_new or (diff.kind in TRACED_KINDS and not has_gaps(new, base))):
        return "the base may have missed it, as the warnings say. Take the base again"
    return None
