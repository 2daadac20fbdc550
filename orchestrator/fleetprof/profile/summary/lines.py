"""A function's value by line."""

from collections import defaultdict
from difflib import get_close_matches

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import CENSUS_KINDS
from fleetprof.model.source_gaps import why_no_source
from fleetprof.model.summary import FunctionLines, Line
from fleetprof.profile.frames.location import is_named
from fleetprof.profile.frames.same_code import Function
from fleetprof.profile.meaning.own_code import OwnCode
from fleetprof.profile.model import Profile
from fleetprof.profile.sums import heaviest

# Many functions can have one name, such as `__init__`.
_MAX_FUNCTIONS = 5


def lines_by_name(profile: Profile, name: str) -> list[FunctionLines]:
    """The functions of that name, the heaviest first."""
    if profile.kind in CENSUS_KINDS:
        detail = "A census has paths to objects, and no lines of code."
        raise FleetprofError(ErrorCode.INVALID_REQUEST, detail, "Use `focus` to see what is under a path.")
    totals: dict[Function, float] = defaultdict(float)
    named = {index for index, frame in enumerate(profile.frames) if is_named(frame, name)}
    for run in profile.totals():
        for function in {profile.frames[i][:2] for i in named.intersection(profile.stacks[run.stack])}:
            totals[function] += run.weight
    if not totals:
        similar = get_close_matches(name, {frame.function for frame in profile.frames} - {name}, 3)
        raise FleetprofError(
            ErrorCode.INVALID_REQUEST,
            f"No sample in this profile passes through a function named {shorten(name, 100)!r}.",
            "Give `lines` a function's name as the summary shows it."
            + (f" Similar: {shorten(', '.join(similar), 300)}." if similar else ""),
        )
    functions = sorted(totals, key=lambda function: (-totals[function], function))[:_MAX_FUNCTIONS]
    return [lines_of(profile, function, requested=True) for function in functions]


def lines_of(profile: Profile, function: Function, *, requested: bool = False) -> FunctionLines:
    name, file = function
    code = OwnCode(profile, file.__eq__)
    indexes = {index for index, frame in enumerate(profile.frames) if frame[:2] == function}
    runs = profile.totals()
    whole = sum(run.weight for run in runs) or 1.0
    # By line, and then by the function that it calls.
    values: dict[int, dict[str | None, float]] = defaultdict(lambda: defaultdict(float))
    through = [run for run in runs if not indexes.isdisjoint(profile.stacks[run.stack])]
    own = [run for run in through if not indexes.isdisjoint(code.since_fork(run.stack))]
    for run in own or through:
        steps = code.steps(run.stack)
        callees = {}
        for (frame, callee), following in zip(steps, [*steps[1:], None], strict=True):
            if frame.function == name:
                callees[frame.line] = callee or (following and following.frame)
        # A comprehension that is asked for by name has no step of its own.
        callees = callees or {profile.frames[i].line: None for i in indexes & set(profile.stacks[run.stack])}
        for line, called in callees.items():
            values[line][called.function if called else None] += run.weight
    sources = {
        profile.frames[index].line: text
        for index, text in profile.source_lines.items()
        if profile.frames[index].file == file
    }
    lines = [
        Line(
            line=line,
            self_value=round(by_callee.get(None, 0.0), 6),
            total_value=round(sum(by_callee.values()), 6),
            total_share=round(sum(by_callee.values()) / whole, 6),
            calls=heaviest(by_callee),
            source=sources.get(line),
        )
        for line, by_callee in sorted(values.items())
    ]
    is_whole = all(line.source for line in lines)
    why = None if is_whole else why_no_source(profile.source_gaps, file, bool(sources))
    return FunctionLines(function=name, file=file, lines=lines, requested=requested, source_missing=why)
