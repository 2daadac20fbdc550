"""Dumps a process, and watches it for as long as it takes to tell whether it is stuck."""

import asyncio
from contextlib import suppress

from fleetprof.common.errors import FleetprofError
from fleetprof.common.source_paths import COMMAND_FILE
from fleetprof.common.text import plural
from fleetprof.model.codes import WarningCode
from fleetprof.profile.frames.native import python_frames
from fleetprof.profile.meaning.classify import classify, collective_of
from fleetprof.profile.meaning.progress import LOADER_ROLES, is_working
from fleetprof.profile.meaning.wait_graph import (
    BRIEF_WAITS,
    QUEUE_DUMPS,
    QUEUE_TASKS,
    QUEUE_THREADS,
    WaitGraph,
)
from fleetprof.profile.model import ProfiledProcess, Thread, UnprofiledChild
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.capture.locks import Stopped
from fleetprof_workers.probe.kinds.stacks.dump import dump
from fleetprof_workers.probe.kinds.waits.watch import Watch
from fleetprof_workers.probe.linux import pipes, procfs
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.process.interpreter import python_descendants
from fleetprof_workers.probe.process.sources import Sources
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import Sampler
from fleetprof_workers.probe.supervised.runner import first_of

# A single dump watches for this long while a thread stays blocked, a pipe is full, or a rank doesn't work.
_DEADLOCK_SECONDS = 1.0
# A rank, a loader or a queue is always watched this long, because one moment says little about any of them.
_LEAST_SECONDS = 0.25
_POLL_SECONDS = 0.05
_MAX_LOADERS = 32
# With more tasks than this, another dump costs more than it tells.
_CHEAP_TASKS = 2000


async def observe(capture: Capture, sampler: Sampler, target: TargetProcess) -> ProfiledProcess:
    """The last dump, with what each thread did since the first."""
    dumps, watch = [await dump(capture, sampler, target)], Watch(capture, target)
    is_rank = target.labels.get("role") == "training-rank" or _waits_for_loader(capture, dumps[0])
    in_job = is_rank or target.labels.get("role") == "data-loader"
    if capture.options.repeat > 1:
        await _repeat(capture, sampler, target, watch, dumps)
        dumps[-1].dumps = len(dumps)
    else:
        await _confirm(capture, sampler, target, watch, dumps, in_job=in_job)
    *earlier, process = dumps
    watch.add_to(process)
    if any(thread.progress and thread.progress.polls for thread in process.threads):
        await asyncio.to_thread(_clear_own_loops, capture, Sources(target), process)
    for threads in ({thread.thread_id: thread.dump for thread in each.threads} for each in earlier):
        for thread in process.threads:
            if thread.progress and thread.dump and (before := threads.get(thread.thread_id)):
                thread.progress.earlier_stacks.append(before.stack)
                thread.progress.locals_changed |= before.locals != thread.dump.locals
                if None not in (before.fingerprint, thread.dump.fingerprint):
                    differs = before.fingerprint != thread.dump.fingerprint
                    thread.progress.frames_changed = thread.progress.frames_changed or differs
    fingerprints = [{tasks.fingerprint for tasks in each.tasks or ()} for each in earlier]
    for tasks in process.tasks or ():
        tasks.unmoved = all(tasks.fingerprint in each for each in fingerprints) if earlier else None
    if not (capture.options.subprocesses or capture.in_batch or is_rank):
        _point_to_children(capture, process)
    if is_rank and not capture.options.subprocesses and _may_wait_for_child(capture, process):
        process.children = await _loaders(capture, sampler, target)
    return process


def _clear_own_loops(capture: Capture, sources: Sources, process: ProfiledProcess) -> None:
    """Clears `polls` for the application's own loop around `sleep`, which may do work in each round."""
    for thread in process.threads:
        if thread.dump and thread.progress and thread.progress.polls:
            frame = python_frames(capture.profile.frames_of(thread.dump.stack))[-1]
            if capture.profile.is_application(frame.file) or frame.file == COMMAND_FILE:
                thread.progress.polls = sources.calls_no_sleep(frame)


def _point_to_children(capture: Capture, process: ProfiledProcess) -> None:
    """A master's or a launcher's own stacks say nothing about its workers."""
    stacks = [capture.profile.frames_of(thread.dump.stack) for thread in process.threads if thread.dump]
    only_waits = all(m.status == "idle" or m.wait in ("child", "result") for m in map(classify, stacks))
    if only_waits and (children := python_descendants(process.pid)):
        left_out = plural(len(children), "Python descendant")
        detail = f"Pid {process.pid} only waits. `--subprocesses` adds the stacks of its {left_out}."
        capture.warn(WarningCode.CHILDREN_NOT_SHOWN, detail)


async def _repeat(
    capture: Capture, sampler: Sampler, target: TargetProcess, watch: Watch, dumps: list[ProfiledProcess]
) -> None:
    options, limit = capture.options, capture.node.settings.max_duration
    count = min(options.repeat, int(limit / options.interval) + 1)
    if count < options.repeat:
        detail = f"This node allows {limit:g} s, so it took {plural(count, 'dump')} (--max-duration)."
        capture.warn(WarningCode.DURATION_CAPPED, detail)
    while len(dumps) < count:
        await watch.run_for(options.interval)
        if not await _dump_again(capture, sampler, target, dumps):
            capture.profile.partial = True
            return


async def _confirm(
    capture: Capture,
    sampler: Sampler,
    target: TargetProcess,
    watch: Watch,
    dumps: list[ProfiledProcess],
    *,
    in_job: bool,
) -> None:
    """Ends as soon as nothing looks blocked, so that a busy lock costs the caller little time."""
    graph = WaitGraph(capture.profile, dumps[0])
    waiters, has_queue = _suspects(graph), _has_unconfirmed_queue(graph)
    if not (in_job or waiters or has_queue or pipes.blocked_writers(target.pid)):
        return
    least = _LEAST_SECONDS if in_job or has_queue else 0.0
    is_rank = target.labels.get("role") == "training-rank"
    watch.resume()
    while not capture.stop.is_set():
        await first_of(capture.stop, timeout=_POLL_SECONDS)
        watch.pause()
        looks_blocked = watch.sees_full_pipe or any(map(watch.may_be_stuck, waiters))
        if is_rank and watch.seconds >= least:
            watch.add_to(dumps[0])
            looks_blocked |= not is_working(capture.profile, dumps[0])
        if watch.seconds >= (_DEADLOCK_SECONDS if looks_blocked else least):
            # A waiter may have got its lock just before the watch began, and gone to sleep elsewhere.
            if not (looks_blocked or has_queue) or not await _dump_again(capture, sampler, target, dumps):
                return
            if len(dumps) >= QUEUE_DUMPS or not _has_unconfirmed_queue(WaitGraph(capture.profile, dumps[-1])):
                return
            if looks_blocked and all(map(watch.may_be_stuck, waiters)):
                return
            waiters, has_queue, least = [], True, watch.seconds + _LEAST_SECONDS
            watch.resume()


async def _dump_again(
    capture: Capture, sampler: Sampler, target: TargetProcess, dumps: list[ProfiledProcess]
) -> bool:
    """If it fails or is cancelled, the dumps so far are kept."""
    try:
        if capture.stop.is_set():
            return False
        # The process may have called exec since, and the new program has to pass the checks too.
        if checks.admit(capture.node.settings, target.pid).start_ticks != target.start_ticks:
            raise checks.exited(target)
        dumps.append(await dump(capture, sampler, target))
    except Stopped:
        return False
    except FleetprofError as error:
        taken = plural(len(dumps), "dump")
        if target.is_alive():
            capture.warn(WarningCode.ENDED_EARLY, f"Pid {target.pid} gave only {taken}. {error.detail}")
        else:
            capture.warn(WarningCode.TARGET_EXITED, f"Pid {target.pid} exited after {taken}.")
        return False
    return True


def _suspects(graph: WaitGraph) -> list[Thread]:
    """The threads that would be a finding if they stayed where they are."""
    dumps = [thread.dump for thread in graph.process.threads if thread.dump and not thread.dump.owns_gil]
    wants_gil = any(each.activity == "gil" or each.active for each in dumps)
    return [
        party.thread
        for party in graph.threads.values()
        if party.thread and party.thread.dump
        if (wants_gil and party.thread.dump.owns_gil)
        or (party.waits_for and party.waits_for.is_contended)
        or (party.in_request and party.meaning.status != "idle" and not party.thread.loop)
        or party.meaning.wait == "result"
        or (party.labels.statement or party.labels.wait in ("file_lock", *BRIEF_WAITS))
    ]


def _has_unconfirmed_queue(graph: WaitGraph) -> bool:
    """Waiters that soon get their turn are a finding only if the queue is still there in further dumps."""
    for queue in (obstacle for obstacle in graph.obstacles if obstacle.is_contended):
        if sum(party.thread is not None for party in queue.waiters) >= QUEUE_THREADS:
            return True
        has_drained = all(party.stayed == 0 for party in queue.waiters)
        # A throttle's holders may all have stayed by chance.
        is_unsure = bool(queue.holders) and all(party.stayed == party.count for party in queue.holders)
        is_doubtful = has_drained or (is_unsure and graph.may_be_throttle(queue))
        if is_doubtful and QUEUE_TASKS <= queue.count <= _CHEAP_TASKS:
            return True
    return False


def _waits_for_loader(capture: Capture, process: ProfiledProcess) -> bool:
    return any(
        t.dump and classify(capture.profile.frames_of(t.dump.stack)).wait == "loader" for t in process.threads
    )


def _may_wait_for_child(capture: Capture, process: ProfiledProcess) -> bool:
    dumps = [thread.dump for thread in process.threads if thread.dump]
    return not any(each.active or collective_of(capture.profile.frames_of(each.stack)) for each in dumps)


async def _loaders(capture: Capture, sampler: Sampler, target: TargetProcess) -> list[UnprofiledChild]:
    """A selector for ranks doesn't match their loaders, and one of those may be the cause of a hang."""

    async def loader(pid: int) -> UnprofiledChild | None:
        with suppress(FleetprofError, Stopped):
            child = checks.admit(capture.node.settings, pid)
            if child.parent_pid == target.pid and child.labels.get("role") in LOADER_ROLES:
                main = next(iter((await dump(capture, sampler, child)).threads), None)
                stack = main.dump.stack if main and main.dump else None
                cpu_seconds = procfs.cpu_seconds(pid) or 0.0
                return UnprofiledChild(pid=pid, command=child.command, cpu_seconds=cpu_seconds, stack=stack)
        return None

    loaders = await asyncio.gather(*map(loader, python_descendants(target.pid)[:_MAX_LOADERS]))
    return [each for each in loaders if each]
