"""A profile's time by request, where each request's time goes, and its slow ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from decimal import ROUND_DOWN, Context
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from fleetprof.common.source_paths import installed_module
from fleetprof.model.kinds import BYTE_KINDS
from fleetprof.model.summary import RequestPart, RequestTotal, SlowRequests
from fleetprof.profile.fleet.peers import PeerIndex
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.frames.reported import as_frame
from fleetprof.profile.meaning.application import hands_over, request_frames
from fleetprof.profile.meaning.classify import classify, place_of
from fleetprof.profile.meaning.requests import request_values
from fleetprof.profile.model import LongRequest, Profile, ProfiledProcess
from fleetprof.profile.samples import SampleRun
from fleetprof.profile.sums import heaviest, sum_by_key

_MAX_REQUESTS, _MAX_PARTS = 200, 5
# A slow request takes this many times the median, and at least these seconds.
_SLOW_RATIO, _SLOW_SECONDS = 5, 0.1
# A median of fewer requests says nothing of the usual one.
_MIN_SEEN = 10


class _Spot(NamedTuple):
    """Stacks with equal keys add up to one part."""

    key: tuple[str, ...]
    part: RequestPart


def request_totals(profile: Profile, peers: PeerIndex) -> list[RequestTotal]:
    if profile.kind in BYTE_KINDS or not (values := request_values(profile, profile.totals())):
        return []
    owners: dict[int, ProfiledProcess] = {}
    runs: dict[str, list[SampleRun]] = defaultdict(list)
    for process, thread in profile.threads():
        owners |= dict.fromkeys((run.stack for run in thread.runs), process)
    for run in profile.totals():
        runs[profile.labels_of(run.stack).request].append(run)

    @cache
    def spot(stack: int) -> _Spot:
        return _spot(profile, peers, owners.get(stack, profile.processes[0]), stack)

    def spots(weights: Iterable[tuple[int, float]]) -> list[tuple[_Spot, float]]:
        return [(spot(stack), weight) for stack, weight in _without_relays(profile, list(weights))]

    whole, totals = sum(values.values()), []
    for name in sorted(values, key=lambda name: (-values[name], name))[:_MAX_REQUESTS]:
        views = sum_by_key((profile.labels_of(run.stack).view, run.weight) for run in runs[name])
        views.pop("", None)
        everywhere = spots((run.stack, run.weight) for run in runs[name])
        total = RequestTotal(
            name=name,
            view=heaviest(views) if views else "",
            value=round(values[name], 6),
            share=round(values[name] / whole, 6),
            spends_in=_parts(everywhere),
        )
        if slow := _add_times(profile, total):
            in_slow = spots(pair for request in slow for pair in request.stacks)
            total.slow = _slow(profile, total, slow, in_slow, everywhere)
        totals.append(total)
    return totals


def _without_relays(profile: Profile, weights: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """A task that only awaits others says less than they do. A parent's stack starts its children's."""
    children = [profile.stacks[stack] for stack, _ in weights if profile.labels_of(stack).is_delegated]
    parents = {frames[:length] for frames in children for length in range(len(frames))}
    relays = {
        stack for stack, _ in weights if children and hands_over(profile.frames_of(stack), profile.packages)
    }
    return [
        pair for pair in weights if profile.stacks[pair[0]] not in parents and pair[0] not in relays
    ] or weights


def _spot(profile: Profile, peers: PeerIndex, process: ProfiledProcess, stack: int) -> _Spot:
    if profile.is_collection(stack):
        return _Spot(("collector",), RequestPart(type="collector", detail="garbage collection", share=0))
    labels, frames = profile.labels_of(stack), request_frames(profile.frames_of(stack))
    place = place_of(frames, classify(frames, profile.packages, suspended=profile.tasks), profile.packages)
    frame = place.frame if profile.is_application(place.frame.file) else None
    if labels.statement or labels.wait:
        type, wait = "statement" if labels.statement else "peer", peers.describe(process, labels)
        detail = wait.detail if wait.type == "statement" else f"a wait for {wait.detail}"
        detail += f", called from {describe_frame(frame)}" if frame else ""
        key = (type, labels.statement or labels.host or labels.peer or labels.program or labels.wait)
        return _Spot(key, RequestPart(type=type, detail=detail, frame=as_frame(frame), share=0))
    if frame:
        part = RequestPart(type="function", detail=describe_frame(frame), frame=as_frame(frame), share=0)
        return _Spot(("function", *frame[:2]), part)
    modules = filter(None, (installed_module(each.file) for each in reversed(frames)))
    package = ".".join(next(modules, "").split(".")[:2]).removesuffix(".__init__") or "the standard library"
    return _Spot(("library", package), RequestPart(type="library", detail=package, share=0))


def _parts(spots: list[tuple[_Spot, float]], less: Mapping[tuple[str, ...], float] = {}) -> list[RequestPart]:
    """Each part is described by its heaviest line. `less` is taken off their weights."""
    lines = sum_by_key(((spot.key, spot.part.detail), weight) for spot, weight in spots)
    parts = {
        s.key: s.part for s, _ in sorted(spots, key=lambda each: lines[each[0].key, each[0].part.detail])
    }
    weights = sum_by_key((spot.key, weight) for spot, weight in spots)
    weights = {key: rest for key, weight in weights.items() if (rest := weight - less.get(key, 0.0)) > 0}
    whole = sum(weights.values())
    return [
        parts[key].model_copy(update={"share": round(weights[key] / whole, 6)})
        for key in sorted(weights, key=lambda key: (-weights[key], key))[:_MAX_PARTS]
    ]


def _counts(profile: Profile, name: str) -> Counter[float]:
    """How many requests of that name took each number of seconds."""
    counts = Counter[float]()
    for times in (each for process in profile.processes for each in process.request_times):
        if times.name == name:
            counts.update({milliseconds / 1000: count for milliseconds, count in times.counts.items()})
    return counts


def _threshold(total: RequestTotal) -> float:
    assert total.median_seconds is not None and total.resolution_seconds
    return max(_SLOW_RATIO * max(total.median_seconds, total.resolution_seconds), _SLOW_SECONDS)


def _add_times(profile: Profile, total: RequestTotal) -> list[LongRequest]:
    """Returns those of the slow ones whose stacks were kept."""
    timed = [
        (process, times)
        for process in profile.processes
        for times in process.request_times
        if times.name == total.name and process.ticks
    ]
    if not timed:
        return []
    counts = _counts(profile, total.name)
    lengths, total.seen = sorted(counts), counts.total()
    so_far = accumulate(map(counts.__getitem__, lengths))
    total.median_seconds = next(s for s, n in zip(lengths, so_far, strict=True) if 2 * n >= total.seen)
    total.resolution_seconds = round(max(process.elapsed / process.ticks for process, _ in timed), 4)
    longest = [request for _, times in timed for request in times.longest] if total.seen >= _MIN_SEEN else []
    return [request for request in longest if request.seconds >= _threshold(total)]


def _slow(
    profile: Profile,
    total: RequestTotal,
    kept: list[LongRequest],
    in_slow: list[tuple[_Spot, float]],
    everywhere: list[tuple[_Spot, float]],
) -> SlowRequests:
    least = min(_threshold(total), *(float(f"{request.seconds:.2g}") for request in kept))
    counts = {seconds: count for seconds, count in _counts(profile, total.name).items() if seconds >= least}
    value = sum(seconds * count for seconds, count in counts.items())
    # Only the longest have their stacks, and those stand for all.
    scale = value / sum(request.seconds for request in kept)
    return SlowRequests(
        count=sum(counts.values()),
        # A length is measured to within one sample.
        over_seconds=_two_digits_down(min(counts) - (total.resolution_seconds or 0.0)),
        longest_seconds=max(request.seconds for request in kept),
        value=round(value, 6),
        spends_in=_parts(in_slow),
        others_spend_in=_parts(everywhere, sum_by_key((s.key, scale * weight) for s, weight in in_slow)),
    )


def _two_digits_down(seconds: float) -> float:
    return float(Context(prec=2, rounding=ROUND_DOWN).create_decimal(f"{seconds:.6f}"))
