"""Findings about compiled code."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import SAMPLED_KINDS
from fleetprof.profile.findings.context import Context, Found
from fleetprof.profile.findings.hot import HOT_CPU, MIN_SAMPLES
from fleetprof.profile.frames.location import call_name, describe_frame
from fleetprof.profile.frames.native import SPINNING, native_call, python_frames
from fleetprof.profile.meaning.classify import classify, place_of
from fleetprof.profile.meaning.idle import IdleSamples
from fleetprof.profile.meaning.native_code import is_runtime, pool_library, telling_frame
from fleetprof.profile.model import Profile
from fleetprof.profile.samples import NO_FRAME, StackFrame
from fleetprof.profile.sums import heaviest
from fleetprof.profile.tables.application import held_share

_COMPILED_SHARE, _NATIVE_SHARE, _SPINNING_SHARE = 0.5, 0.2, 0.15
# A line is named with a library or a function if it has so much of that one's time.
_MOST = 0.8
_NAMED, _NAMED_SHARE = 3, 0.03
# A wheel's copy of a library has a hash in its name, and an extension has the interpreter's version.
_VERSION = re.compile(r"(-[0-9a-f]{8})?(\.cpython-[^.]*|\.abi3)?\.so(\..*)?$")


def _library_name(path: str) -> str:
    return _VERSION.sub("", os.path.basename(path))


def _busiest_library(profile: Profile, cpu_seconds: float) -> tuple[str, float]:
    """Its path and share, if most of the time was measured and it has most of that."""
    seconds = sum((Counter(process.library_cpu_seconds) for process in profile.processes), Counter[str]())
    path, measured = heaviest(seconds) if seconds else "", sum(seconds.values())
    is_known = path and not is_runtime(("", path, 0)) and measured > _COMPILED_SHARE * cpu_seconds
    share = seconds[path] / measured if is_known else 0.0
    return (path, share) if share > _COMPILED_SHARE else ("", 0.0)


def compiled_code(context: Context) -> Iterator[Found]:
    profile = context.profile
    if profile.kind != "cpu" or context.native or context.is_light_load:
        return
    cpu_seconds = sum(process.cpu_seconds or process.total for process in profile.processes)
    in_threads = sum(process.native_thread_cpu_seconds for process in profile.processes)
    callers = [process for process in profile.processes if process.compiled_call and not profile.narrowed]
    library, share = _busiest_library(profile, cpu_seconds)
    in_calls = max(sum(each.cpu_seconds or each.total for each in callers), share * cpu_seconds)
    least = max(_COMPILED_SHARE * cpu_seconds, HOT_CPU * profile.elapsed)
    has_samples = sum(run.samples for run in profile.totals()) >= MIN_SAMPLES
    if not (in_threads > least or (in_calls > least and has_samples)):
        return
    process = max(callers or profile.processes, key=lambda each: each.cpu_seconds or each.total)
    call, own = process.compiled_call, max(context.application, key=held_share, default=None)
    # The two shares come from separate samples. They overlap by at least as much as they exceed the whole.
    if library and own and own.spends_in and own.spends_in.share + share - 1 >= _MOST * share:
        detail = f"Most of the time is in compiled code: {share:.0%} in {_library_name(library)}, "
        detail += f"under {call_name(own.spends_in)}."
    else:
        detail = (
            f"Most of the time is in compiled code{f' that {describe_frame(call)} calls' if call else ''}"
        )
        detail += f": {share:.0%} in {_library_name(library)}." if library else "."
    if in_threads >= HOT_CPU * cpu_seconds > 0:
        detail += f" Threads without Python frames used {in_threads / cpu_seconds:.0%} of the CPU time."
    evidence = {**(call._asdict() if call else {}), "native_thread_cpu_seconds": in_threads}
    yield Found(
        code=FindingCode.COMPILED_CODE,
        detail=f"{detail} `--native` shows what that code does.",
        evidence=evidence | ({"library": library, "library_share": round(share, 3)} if library else {}),
        next_step=context.steps.capture("cpu", process, native=True),
    )


def native_functions(context: Context) -> Iterator[Found]:
    if not (profile := context.native) or profile.kind not in SAMPLED_KINDS:
        return
    runs = IdleSamples(profile).busy_totals()
    places: dict[StackFrame, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for run in runs:
        frames = profile.frames_of(run.stack)
        if frames[-1] != SPINNING and (function := telling_frame(native_call(frames))):
            python = python_frames(frames)
            place = place_of(python, classify(python, profile.packages), profile.packages)
            places[function]["" if place.frame == NO_FRAME else str(place)] += run.weight
    whole = sum(run.weight for run in runs) or 1.0
    shares = Counter({function: sum(each.values()) / whole for function, each in places.items()})
    if sum(shares.values()) < _NATIVE_SHARE or sum(run.samples for run in runs) < MIN_SAMPLES:
        return
    (first, share), *others = shares.most_common(_NAMED)
    main = heaviest(places[first])
    under = f", under {main}" if main and places[first][main] >= _MOST * share * whole else ""
    detail = f"The hottest native function is {describe_frame(first)}: "
    detail += f"{share:.0%} of the {context.measure}{under}."
    if named := [f"{each.function} {value:.0%}" for each, value in others if value >= _NAMED_SHARE]:
        detail += f" Then: {', '.join(named)}."
    functions = [{**each._asdict(), "share": round(value, 3)} for each, value in shares.most_common(_NAMED)]
    yield Found(
        FindingCode.NATIVE_FUNCTION, detail, {"functions": functions}, context.steps.open(), fault=False
    )


def spinning_threads(context: Context) -> Iterator[Found]:
    if not (profile := context.native) or profile.kind != "cpu":
        return
    runs, seconds = profile.totals(), defaultdict[str, float](float)
    for run in runs:
        if (frames := profile.frames_of(run.stack))[-1] == SPINNING:
            seconds[pool_library(native_call(frames), "") or ""] += run.weight
    share = sum(seconds.values()) / (sum(run.weight for run in runs) or 1.0)
    if share < _SPINNING_SHARE or sum(run.samples for run in runs) < MIN_SAMPLES:
        return
    pool = _library_name(library := heaviest(seconds))
    yield Found(
        FindingCode.SPINNING_THREADS,
        f"{share:.0%} of the CPU time is pool threads{f' of {pool}' if pool else ''} that only spin while "
        "they wait for work. A smaller pool, as with OMP_NUM_THREADS, frees their cores.",
        {"share": round(share, 3), "library": library},
        None,
        fault=False,
    )
