"""Filters that narrow a copy of a profile by label, time, process, thread, request or function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.common.globs import has_labels
from fleetprof.common.text import plural, printable, shorten
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.kinds import CENSUS_KINDS, SAMPLED_KINDS
from fleetprof.profile.frames.holders import path_of
from fleetprof.profile.frames.location import is_named
from fleetprof.profile.meaning.idle import IdleSamples
from fleetprof.profile.meaning.wait_graph import WaitGraph
from fleetprof.profile.model import Profile, ProfiledProcess, Sketch, TaskStack, Thread
from fleetprof.profile.noise import few_samples_warning
from fleetprof.profile.sketch import sketched_runs
from fleetprof.profile.stretch import stretch_of
from fleetprof.profile.timeline import with_stacks


def narrow(
    profile: Profile,
    *,
    focus: str | None = None,
    request: str | None = None,
    thread: str | Sequence[str] = (),
    process: str | None = None,
    between: tuple[float, float] | None = None,
    labels: Mapping[str, str] | None = None,
    fold_idle: bool = False,
) -> Profile:
    whole = profile
    if labels:
        profile = _filter_by_labels(profile, labels)
    # A time counts from the start of the timeline that the page draws: after folding, and of all members.
    if between:
        profile = stretch_of(_fold_idle(profile) if fold_idle else profile, *between)
    if process is not None:
        profile = _filter_by_process(profile, process)
    if thread:
        profile = _filter_by_thread(profile, [thread] if isinstance(thread, str) else thread)
    if request is not None:
        profile = _filter_by_request(profile, request)
    if focus is not None:
        profile = _focus(profile, focus)
    if fold_idle and not between:
        profile = _fold_idle(profile)
    return whole if profile is whole else _recount_samples(profile)


def _recount_samples(profile: Profile) -> Profile:
    """The stored warning `few_samples`, or the lack of one, is about the whole profile."""
    others = [warning for warning in profile.warnings if warning.code != WarningCode.FEW_SAMPLES]
    warning = few_samples_warning(profile)
    return replace(profile, warnings=[warning, *others] if warning else others)


def _map_threads(
    profile: Profile,
    change: Callable[[ProfiledProcess, Thread], Thread | None],
    keeps_tasks: Callable[[TaskStack], bool],
    detail: str,
    *,
    folds: bool = False,
    request: str | None = None,
) -> Profile:
    """`detail` is the warning that says what was left out. A change that `folds` drops only idle samples."""

    def changed(process: ProfiledProcess) -> ProfiledProcess | None:
        threads = [kept for thread in process.threads if (kept := change(process, thread))]
        threads = _with_linked_threads(profile, process, threads)
        narrowed = _filter_tasks(replace(process, threads=threads), keeps_tasks)
        if not folds and profile.kind in SAMPLED_KINDS:
            # This CPU time is in no thread or function that can be chosen.
            narrowed.children = []
            # These describe whole requests.
            narrowed.request_times = [each for each in process.request_times if each.name == request]
            narrowed.other_children_cpu_seconds = narrowed.native_thread_cpu_seconds = 0.0
            narrowed.library_cpu_seconds, narrowed.steps = {}, None
        stays = narrowed.tasks or (folds and process.exit) or any(t.runs or not folds for t in threads)
        return narrowed if stays else None

    pool = changed(profile.pool) if profile.pool else None
    processes = []
    for process in profile.processes:
        if process.sketch and pool:
            # We can't tell which of the pool's remaining samples belong to this process.
            emptied = replace(process, sketch=Sketch(samples=0, total=0.0))
            processes.append(_filter_tasks(emptied, keeps_tasks))
        elif not process.sketch and (kept := changed(process)):
            processes.append(kept)
        elif process.exit and process.exit.is_death:
            # No filter hides a death.
            facts = {
                name: getattr(process, name) for name in ("node_id", "pid", "command", "python", "labels")
            }
            facts |= {"segments": process.segments, "timeline": process.timeline, "exit": process.exit}
            processes.append(ProfiledProcess(**facts))
    if not (folds or any(each.threads or each.tasks or each.sketch for each in processes)):
        processes = []
    warnings = [*profile.warnings, Notice(code=WarningCode.NARROWED, detail=detail)]
    narrowed = profile.narrowed or not folds
    return replace(profile, processes=processes, pool=pool, warnings=warnings, narrowed=narrowed)


def _with_linked_threads(profile: Profile, process: ProfiledProcess, chosen: list[Thread]) -> list[Thread]:
    """Also keeps, without samples, the threads linked to these by waits, so that deadlocks still show."""
    linked = {thread.thread_id for thread in chosen if thread.dump}
    if not linked or len(chosen) == len(process.threads):
        return chosen
    held = [[*each.waiters, *each.holders] for each in WaitGraph(profile, process).obstacles if each.holders]
    links = [{party.thread.thread_id for party in parties if party.thread} for parties in held]
    while more := [link for link in links if link & linked and link - linked]:
        linked.update(*more)
    kept = {t.thread_id: with_stacks(t, ()) for t in process.threads if t.thread_id in linked}
    kept |= {thread.thread_id: thread for thread in chosen}
    return [kept[thread.thread_id] for thread in process.threads if thread.thread_id in kept]


def _filter_tasks(process: ProfiledProcess, keeps: Callable[[TaskStack], bool]) -> ProfiledProcess:
    """Groups are referred to by index, so those that stay are renumbered."""
    every = process.tasks or []
    numbers = {old: new for new, old in enumerate(i for i, tasks in enumerate(every) if keeps(tasks))}

    def renumbered(model: Any, *fields: str) -> Any:
        links = {name: [(numbers[i], n) for i, n in getattr(model, name) if i in numbers] for name in fields}
        return replace(model, **links)

    tasks = process.tasks and [renumbered(every[index], "awaits", "holders") for index in numbers]
    resources = [renumbered(each, "waiting_tasks", "holding_tasks") for each in process.resources]
    return replace(process, tasks=tasks, resources=resources)


def _filter_by_labels(profile: Profile, labels: Mapping[str, str]) -> Profile:
    wanted = shorten(", ".join(f"{key}={value}" for key, value in labels.items()), 200)
    processes = [process for process in profile.processes if has_labels(process.labels, labels)]
    if not processes:
        known = {f"{k}={p.labels[k]}" for p in profile.processes for k in labels if k in p.labels}
        known = known or {key for process in profile.processes for key in process.labels}
        raise FleetprofError(
            ErrorCode.INVALID_REQUEST,
            f"No process in this result has the labels {wanted}.",
            f"Its processes have: {shorten(', '.join(sorted(known)), 300) or 'no labels'}.",
        )
    detail = f"Only processes with {wanted} are shown: {len(processes):,} of {len(profile.processes):,}."
    return _with_processes(profile, processes, detail)


def node_and_pid(process: ProfiledProcess) -> str:
    """The value that the filter `process` takes. A pid alone is enough if only one node has it."""
    return printable(f"{process.node_id}:{process.pid}".lstrip(":"))


def _filter_by_process(profile: Profile, wanted: str) -> Profile:
    if profile.pool and wanted == node_and_pid(profile.pool):
        pooled = [process for process in profile.processes if process.sketch]
        return _with_processes(profile, pooled, f"Only the {len(pooled):,} pooled processes are shown.")
    found = [process for process in profile.processes if wanted in (node_and_pid(process), str(process.pid))]
    if len(set(map(node_and_pid, found))) != 1:
        known = shorten(", ".join(map(node_and_pid, found or profile.processes)), 300)
        detail = f"This result has {'more than one' if found else 'no'} process {shorten(wanted, 100)!r}."
        raise FleetprofError(ErrorCode.INVALID_REQUEST, detail, f"Give PID or NODE:PID. It has: {known}.")
    name = f"pid {found[0].pid} on {found[0].node_id}".removesuffix(" on ")
    detail = f"Only {name} is shown, of {plural(len(profile.processes), 'process')}."
    return _with_processes(profile, found, detail)


def _with_processes(profile: Profile, processes: list[ProfiledProcess], detail: str) -> Profile:
    pool = profile.pool
    sketched = sum(process.sketch is not None for process in processes)
    if sketched < sum(process.sketch is not None for process in profile.processes):
        pool, processes = None, [_from_sketch(process) for process in processes]
        if sketched:
            detail += f" The stacks of {sketched:,} of them are estimated from a subset of their samples."
    warnings = [*profile.warnings, Notice(code=WarningCode.NARROWED, detail=detail)]
    return replace(profile, processes=processes, pool=pool, warnings=warnings)


def _from_sketch(process: ProfiledProcess) -> ProfiledProcess:
    if not process.sketch:
        return process
    thread = Thread(thread_id=process.pid, name="all threads", runs=sketched_runs(process.sketch))
    return replace(process, threads=[thread], sketch=None)


def _filter_by_thread(profile: Profile, names: Sequence[str]) -> Profile:
    def chosen(_: ProfiledProcess, thread: Thread) -> Thread | None:
        known_as = {thread.name, printable(thread.name) or "unnamed", str(thread.thread_id)}
        return None if known_as.isdisjoint(names) else thread

    wanted = shorten(", ".join(names), 200)
    narrowed = _map_threads(
        profile,
        chosen,
        # A suspended task is on no thread.
        lambda _: False,
        f"Only threads {wanted} are shown; shares are of those."
        if names[1:]
        else f"Only thread {wanted} is shown; shares are of that thread.",
    )
    if not narrowed.processes:
        known = dict.fromkeys(thread.name or str(thread.thread_id) for _, thread in profile.threads())
        raise FleetprofError(
            ErrorCode.INVALID_REQUEST,
            f"This profile has no thread {shorten(wanted, 100)!r}.",
            f"Give a thread's name or id. It has: {shorten(', '.join(known), 300) or 'none'}.",
        )
    return narrowed


def _in_stacks(profile: Profile, thread: Thread, stacks: set[int]) -> Thread | None:
    kept = with_stacks(thread, stacks)
    # What was read of the thread while it was elsewhere must not lead the answer.
    if kept.dump and kept.dump.stack not in stacks and profile.kind in SAMPLED_KINDS:
        kept.dump = kept.lock = kept.full_pipe = None
    if not any(kept.lock_frame in profile.stacks[run.stack] for run in kept.runs):
        kept.lock_frame = kept.lock_frame if kept.dump else None
    if loop := kept.loop:
        # A loop's stacks have no labels.
        shown = {profile.stacks[stack] for stack in stacks}
        blocked, slow = (
            [p for p in pairs if profile.stacks[p[0]] in shown] for pairs in (loop.blocked, loop.slow)
        )
        if (blocked, slow) != (loop.blocked, loop.slow):
            kept.loop = replace(loop, blocked=blocked, slow=slow, longest_seconds=0.0)
    return kept if kept.runs else None


def _filter_by_request(profile: Profile, wanted: str) -> Profile:
    """A route may be given without its method, if it has only one."""
    known = dict.fromkeys(labels.request for labels in profile.stack_labels.values() if labels.request)
    known |= {
        each.name: None for p in profile.processes for tasks in p.tasks or () for each in tasks.requests
    }
    found = [name for name in known if wanted in (name, printable(name))]
    found = found or [name for name in known if name.partition(" ")[2] == wanted]
    name = found[0] if len(found) == 1 else None
    stacks = {stack for stack, labels in profile.stack_labels.items() if labels.request == name}
    narrowed = _map_threads(
        profile,
        lambda _, thread: _in_stacks(profile, thread, stacks),
        lambda tasks: any(each.name == name for each in tasks.requests),
        f"Only the request {name} is shown; shares are of that.",
        request=name,
    )
    if not narrowed.processes:
        raise FleetprofError(
            ErrorCode.INVALID_REQUEST,
            f"This result has {'more than one' if found[1:] else 'no'} request {shorten(wanted, 100)!r}.",
            f"It has: {shorten(', '.join(found if found[1:] else known), 300)}."
            if known
            else "Requests are read by the builtin sampler, in dumps and in cpu, wall and gil profiles.",
        )
    for tasks in (tasks for process in narrowed.processes for tasks in process.tasks or ()):
        own = [each for each in tasks.requests if each.name == name]
        tasks.count, tasks.requests = round(tasks.count * len(own) / len(tasks.requests)), own
        tasks.stayed = tasks.stayed and min(tasks.stayed, tasks.count)
    return narrowed


def _focus(profile: Profile, function: str) -> Profile:
    is_census = profile.kind in CENSUS_KINDS
    frames = {
        index
        for index, frame in enumerate(profile.frames)
        if is_named(frame, function) or (is_census and path_of(frame) == function)
    }
    stacks = {index for index, stack in enumerate(profile.stacks) if not frames.isdisjoint(stack)}

    detail = f"Only stacks through {function} are shown; shares are of those."
    if is_census:
        detail = f"Only what {function} holds is shown; shares are of that."
    narrowed = _map_threads(
        profile, lambda _, thread: _in_stacks(profile, thread, stacks), lambda t: t.stack in stacks, detail
    )
    if is_census and not narrowed.processes:
        raise FleetprofError(
            ErrorCode.INVALID_REQUEST,
            f"This census has no path {shorten(function, 100)!r}.",
            "Give `focus` a path as the summary shows it. A very small one is counted in its parent.",
        )
    if not narrowed.processes:
        raise FleetprofError(
            ErrorCode.INVALID_REQUEST,
            f"No sample in this profile passes through a function named {shorten(function, 100)!r}.",
            "Give `focus` a function's name as the summary shows it.",
        )
    return narrowed


def _fold_idle(profile: Profile) -> Profile:
    """An idle thread stays, without samples, because it may be what another waits for."""
    samples = IdleSamples(profile)
    # If nothing else happens, where the threads wait is the only information.
    if not (busy := samples.busy_totals()) or len(busy) == len(profile.totals()):
        return profile

    def folded(process: ProfiledProcess, thread: Thread) -> Thread:
        runs = [] if samples.is_parked(process, thread) else samples.busy(process, thread.runs)
        return with_stacks(thread, {run.stack for run in runs})

    parked = sum(samples.is_parked(process, thread) for process, thread in profile.threads())
    detail = "Left out: " + (f"{plural(parked, 'thread')} that only waited for work, and " if parked else "")
    return _map_threads(
        profile, folded, lambda _: True, f"{detail}the time that the others waited for work.", folds=True
    )
