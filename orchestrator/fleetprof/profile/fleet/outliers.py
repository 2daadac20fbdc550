"""The processes of a sampled, traced or counted batch that are unlike the others of their role."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from statistics import median

from fleetprof.common.text import format_bytes
from fleetprof.model.kinds import BYTE_KINDS, CENSUS_KINDS
from fleetprof.model.summary import LibraryCall, Outlier
from fleetprof.profile.fleet.members import MIN_PEERS, by_role, outlier_of, rank_of
from fleetprof.profile.frames.holders import holder_in, holder_paths
from fleetprof.profile.frames.location import describe_call, describe_frame
from fleetprof.profile.frames.same_code import Function
from fleetprof.profile.meaning.application import representative_frame
from fleetprof.profile.meaning.classify import collective_of, up_to_queue
from fleetprof.profile.meaning.idle import IdleSamples
from fleetprof.profile.meaning.known_frames import roles
from fleetprof.profile.meaning.own_code import OwnCode, cost_by_function
from fleetprof.profile.meaning.requests import request_values
from fleetprof.profile.model import Profile, ProfiledProcess
from fleetprof.profile.noise import p_value, variance_inflation
from fleetprof.profile.samples import GARBAGE_COLLECTION, NO_FRAME, SampleRun, StackFrame, add_up
from fleetprof.profile.sketch import sketched_runs
from fleetprof.profile.sums import heaviest, sum_by_key

# The chance that sampling noise alone produces any outlier in a role.
_ALPHA = 0.002
_MIN_SAMPLES = 20
_MIN_GAP = 0.1
# In median absolute deviations of the peers; about four standard deviations.
_MIN_DEVIATIONS = 6
_MIN_SHARE = 0.01
# A more specific function is preferred if it explains this share of the widest gap.
_EXPLAINED_SHARE = 0.75
# A node is crowded if a process waits this long for each second that it runs.
_CROWDED_WAIT = 0.1
# A process that runs, or waits for a core, for less of the time than this also sleeps.
_AWAKE_SHARE = 0.9
# Extra work with a share of g adds g / (1 - g) to the CPU time. The kernel must see this part of g.
_CONFIRMED_SHARE = 0.75
_BUSY_CORES = 0.5
_LOAD_RATIO = 10
_MIN_BYTES = 4 * 2**20
_BYTES_RATIO = 2


@dataclass(eq=False)
class _Member:
    process: ProfiledProcess
    runs: list[SampleRun]
    samples: int
    total: float
    # Each function's share of the total, including its callees.
    shares: dict[Function, float]
    effective_samples: float
    # Each request's share, by its name and an empty file.
    requests: dict[Function, float]

    @property
    def cores(self) -> float:
        return self.total / self.process.elapsed if self.process.elapsed else 0.0

    @property
    def counted_cores(self) -> float:
        """By the kernel, and not by the samples."""
        return (self.process.cpu_seconds or 0.0) / self.process.elapsed if self.process.elapsed else 0.0


def find_outliers(profile: Profile) -> tuple[list[Outlier], int]:
    """The outliers, the farthest first, and how many processes had enough peers and samples to compare."""

    @cache
    def functions_in(stack: int) -> tuple[Function, ...]:
        if profile.kind in CENSUS_KINDS:
            return (holder_in(profile.frames_of(stack), holders)[:2],)
        indexes = code.since_fork(stack)
        if not queues.isdisjoint(indexes):
            indexes = indexes[: len(up_to_queue([profile.frames[index] for index in indexes]))]
        return tuple({functions[index] for index in indexes})

    functions, holders = [frame[:2] for frame in profile.frames], holder_paths(profile)
    queues = {index for index, frame in enumerate(profile.frames) if "item" in roles(frame)}
    outliers: list[Outlier] = []
    compared, idle, code = 0, IdleSamples(profile), OwnCode(profile)
    for processes in (part for role in by_role(profile).values() for part in _by_work(profile, code, role)):
        known = [process for process in processes if not process.sketch or process.sketch.stacks]
        # A partial census has only lower bounds, so its peers would seem to hold too much.
        known = [process for process in known if not (process.census and process.census.partial)]
        if len(known) < MIN_PEERS:
            continue
        members = [_member(profile, idle, process, functions_in) for process in known]
        if profile.kind in BYTE_KINDS:
            outliers += _memory_outliers(profile, members)
            compared += len(members)
            continue
        found = dict(_load_outliers(profile, members))
        sampled = [member for member in members if member.samples >= _MIN_SAMPLES]
        if len(sampled) >= MIN_PEERS:
            found.update(_share_outliers(profile, sampled))
            compared += len(found.keys() | sampled)
        elif found:
            compared += len(members)
        outliers += found.values()
    return sorted(outliers, key=lambda outlier: (-outlier.distance, outlier.node_id, outlier.pid)), compared


def _by_work(
    profile: Profile, code: OwnCode, processes: list[ProfiledProcess]
) -> list[list[ProfiledProcess]]:
    """Ranks in subgroups are peers only if they are in the same outermost function."""
    if not any(each.membership and each.membership.has_subgroups and not each.sketch for each in processes):
        return [processes]
    alike = defaultdict(list)
    for process in processes:
        runs = [run for thread in process.threads[:1] for run in thread.runs]
        steps = code.steps(profile.heaviest_run(runs).stack) if runs else []
        alike[next((step.frame[:2] for step in steps if step.frame.function != "<module>"), None)].append(
            process
        )
    return list(alike.values())


def _runs(profile: Profile, idle: IdleSamples, process: ProfiledProcess) -> list[SampleRun]:
    if process.sketch:
        return sketched_runs(process.sketch)
    threads = process.threads
    # Other threads' waits for work are left out, or every share would depend on the size of a thread pool.
    # A sketch can't leave them out, so if any process has a sketch, they stay in for all processes.
    if profile.kind != "wall" or profile.pool or not threads:
        return [run for thread in threads for run in thread.runs]
    others = (run for thread in threads[1:] for run in thread.runs)
    return [*threads[0].runs, *idle.busy(process, others)]


def _member(
    profile: Profile,
    idle: IdleSamples,
    process: ProfiledProcess,
    functions_in: Callable[[int], tuple[Function, ...]],
) -> _Member:
    runs = _runs(profile, idle, process)
    total, samples = sum(run.weight for run in runs), sum(run.samples for run in runs)
    # Many runs have equal weights, and counting those together is several times faster.
    stacks_by_weight: dict[float, list[int]] = defaultdict(list)
    for run in runs:
        stacks_by_weight[run.weight].append(run.stack)
    weights: dict[Function, float] = defaultdict(float)
    for weight, stacks in stacks_by_weight.items():
        for function, count in Counter(chain.from_iterable(map(functions_in, stacks))).items():
            weights[function] += weight * count
    shares = {f: weight / total for f, weight in weights.items() if weight > _MIN_SHARE * total}
    effective_samples = samples / variance_inflation(profile, process)
    if process.sketch:
        effective_samples = min(effective_samples, len(process.sketch.stacks))
    requests = {(name, ""): value / total for name, value in request_values(profile, runs).items()}
    return _Member(process, runs, samples, total, shares, effective_samples, requests)


def _usual(members: list[dict[Function, float]], least: float) -> dict[Function, tuple[float, float]]:
    """For each function that reaches `least` in a member: its median, and the gap that is still usual."""
    usual = {}
    for function in {function for own in members for function, value in own.items() if value >= least}:
        values = [own.get(function, 0.0) for own in members]
        middle = median(values)
        usual[function] = middle, _MIN_DEVIATIONS * median(abs(value - middle) for value in values)
    return usual


def _share_outliers(profile: Profile, members: list[_Member]) -> Iterator[tuple[_Member, Outlier]]:
    # A member without any request may have been read by py-spy.
    has_requests = all(member.requests for member in members)
    shares = {member: member.shares | (member.requests if has_requests else {}) for member in members}
    usual = _usual(list(shares.values()), _MIN_GAP)
    threshold = _ALPHA / (len(members) * max(len(usual), 1))
    all_samples = sum(member.effective_samples for member in members)
    must_confirm = _needs_confirmation(profile, members)
    usual_cores = median(member.counted_cores for member in members)
    for member in members:
        own = member.effective_samples
        # A median is about as precise as the mean of two thirds as many samples.
        peers = (all_samples - own) * 2 / 3
        gaps = {}
        for function in usual.keys() & shares[member].keys():
            share, (middle, spread) = shares[member][function], usual[function]
            if share - middle < max(_MIN_GAP, spread):
                continue
            expected_cores = usual_cores * (1 + _CONFIRMED_SHARE * (share - middle))
            if must_confirm and member.counted_cores < expected_cores:
                continue
            if p_value(share * own, own, middle * peers, peers) <= threshold:
                gaps[function] = share - middle
        requests = {request: gaps.pop(request) for request in sorted(gaps.keys() & member.requests.keys())}
        if gaps and rank_of(member.process.labels) is not None:
            # A rank that waits longer for the others is not the one that holds the job up.
            waiting = _shares_in_collectives(profile, member)
            gaps = {function: gap for function, gap in gaps.items() if gap - waiting[function] >= _MIN_GAP}
        if gaps:
            frame, caller, call = _cause(profile, member, gaps)
            share = member.shares[frame[:2]]
            detail = (
                f"spends {share:.0%} of its time in {describe_frame(frame)}{caller}"
                f"{describe_call(call, share * member.total)}; its peers spend {usual[frame[:2]][0]:.0%}."
            )
            outlier = outlier_of(member.process, frame, max(gaps.values()), detail, call)
        elif requests:
            frame = StackFrame(*heaviest(requests), 0)
            detail = (
                f"spends {member.requests[frame[:2]]:.0%} of its time on `{frame.function}`; its peers spend "
            )
            outlier = outlier_of(
                member.process, frame, max(requests.values()), f"{detail}{usual[frame[:2]][0]:.0%}."
            )
        else:
            continue
        if requests:
            outlier.request = heaviest(requests)[0]
            outlier.detail += f" The request is `{outlier.request}`." if gaps else ""
        yield member, outlier


def _needs_confirmation(profile: Profile, members: list[_Member]) -> bool:
    """Whether a gap counts only if the kernel has counted more CPU time too.

    py-spy takes a thread that waits for a core for running, and waits for a core itself. Where processes
    sleep and wake on a crowded node, its samples depend on how each one happens to be scheduled.
    """

    def is_uneven(process: ProfiledProcess) -> bool:
        ran, waited = process.cpu_seconds or 0.0, process.run_queue_seconds or 0.0
        is_rough = any(segment.sampler == "py-spy" for segment in process.segments)
        return is_rough and waited > _CROWDED_WAIT * ran and ran + waited < _AWAKE_SHARE * process.elapsed

    return profile.kind == "cpu" and any(is_uneven(member.process) for member in members)


def _shares_in_collectives(profile: Profile, member: _Member) -> dict[Function, float]:
    """Without backward passes, which are mostly computation."""
    shares: dict[Function, float] = defaultdict(float)
    for run in member.runs:
        stack = profile.frames_of(run.stack)
        if (depth := collective_of(stack)) is not None and not stack[depth].function.endswith("backward"):
            for function in {frame[:2] for frame in stack}:
                shares[function] += run.weight / member.total
    return shares


def _load_outliers(profile: Profile, members: list[_Member]) -> Iterator[tuple[_Member, Outlier]]:
    """A process that is idle among busy peers, or busy among idle ones. A smaller imbalance is normal."""
    if profile.kind == "wall" or profile.narrowed:
        return
    timed = [member for member in members if member.process.ticks >= _MIN_SAMPLES]
    if len(timed) < MIN_PEERS:
        return
    middle = median(member.cores for member in timed)
    for member in timed:
        low, high = sorted((member.cores, middle))
        if high < _BUSY_CORES or high < _LOAD_RATIO * low:
            continue
        dumps = [thread.dump for thread in member.process.threads if thread.dump]
        if member.cores > middle:
            commonest = max(add_up(member.runs), key=lambda run: run.samples)
            frame = representative_frame(profile.frames_of(commonest.stack), 0, profile.packages)
            state, ran, peers_ran = f"is busy in {describe_frame(frame)}", high, low
        else:
            stack = profile.frames_of(dumps[0].stack) if dumps else [NO_FRAME]
            frame = representative_frame(stack, 0, profile.packages)
            # A deadlocked process uses no CPU either, so it is not called idle.
            state, ran, peers_ran = f"waits in {describe_frame(frame)}" if dumps else "hardly runs", low, high
        detail = f"{state}: it ran {ran:.0%} of the time, and its peers {peers_ran:.0%}."
        yield member, outlier_of(member.process, frame, 1 - low / high, detail)


def _memory_outliers(profile: Profile, members: list[_Member]) -> Iterator[Outlier]:
    """Allocations are counted, not sampled, so only the size of a difference matters."""
    sizes = [{f: share * member.total for f, share in member.shares.items()} for member in members]
    usual = _usual(sizes, _MIN_BYTES)
    for member, own in zip(members, sizes, strict=True):
        gaps = {}
        for function in usual.keys() & own.keys():
            middle, spread = usual[function]
            least = max(_MIN_BYTES, spread, (_BYTES_RATIO - 1) * middle, _MIN_GAP * member.total)
            if own[function] - middle >= least:
                gaps[function] = own[function] - middle
        if not gaps:
            continue
        if profile.kind in CENSUS_KINDS:
            frame, call = StackFrame(*max(sorted(gaps), key=gaps.__getitem__), 0), None
            where = f"in {frame.function}"
        else:
            frame, caller, call = _cause(profile, member, gaps)
            where = f"from {describe_frame(frame)}{caller}{describe_call(call, own[frame[:2]])}"
        size, peers = format_bytes(own[frame[:2]]), format_bytes(usual[frame[:2]][0])
        detail = f"holds {size} {where}; its peers hold {peers}."
        yield outlier_of(member.process, frame, max(gaps.values()) / member.total, detail, call)


def _cause(
    profile: Profile, member: _Member, gaps: dict[Function, float]
) -> tuple[StackFrame, str, LibraryCall | None]:
    """The application's innermost function that explains the gap, a phrase for its caller, and its callee."""
    widest = max(gaps.values())
    explaining = {function for function, gap in gaps.items() if gap >= _EXPLAINED_SHARE * widest}
    if GARBAGE_COLLECTION[:2] in explaining:
        return GARBAGE_COLLECTION, "", None
    code, runs = OwnCode(profile), member.runs
    weights: dict[tuple[StackFrame, StackFrame], float] = defaultdict(float)
    for run in runs:
        if frames := [frame for frame in profile.frames_of(run.stack) if frame[:2] in explaining]:
            frames = [frame for frame, _ in code.steps(run.stack) if frame[:2] in explaining] or frames
            weights[frames[0], frames[-1]] += run.weight
    by_function = sum_by_key((inner[:2], weight) for (_, inner), weight in weights.items())
    outer, inner = max(weights, key=lambda pair: (by_function[pair[1][:2]], weights[pair]))
    caller = "" if outer[:2] == inner[:2] else f", under {describe_frame(outer)}"
    costs = cost_by_function(profile, runs)
    if inner[:2] not in costs:
        through = [run for run in runs if inner in profile.frames_of(run.stack)]
        steps = code.steps(max(through, key=lambda run: run.weight).stack) if through else []
        if not steps or steps[-1].frame[:2] not in gaps:
            # Only library code differs, so say which of the application's lines leads to it.
            return inner, f", called from {describe_frame(steps[-1].frame)}" if steps else caller, None
        inner, caller = steps[-1].frame, ""
    cost = costs[inner[:2]]
    return cost.hottest_line if cost.own else inner, caller, cost.spends_in(member.total)
