"""Findings: simple rules that are applied to a profile. Each finding includes its evidence."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fleetprof.common.source_paths import is_application
from fleetprof.common.text import format_value, plural, shorten
from fleetprof.model.codes import FindingCode, WarningCode
from fleetprof.model.kinds import DUMP_KINDS, KINDS, SAMPLED_KINDS, TRACED_KINDS
from fleetprof.model.summary import Finding, TopFunction
from fleetprof.profile.frames.idle import is_parked
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.model import Activity, Process, Profile, Thread, add_up

# As a share of one core. Each pause by py-spy wakes every thread, which must not make a process look busy.
_IDLE_CPU = 0.01
_WAKE_SECONDS = 40e-6
_BUSY_CHILD_CPU = 0.05
_HOT_SHARE = 0.4
_HOT_CPU = 0.1
_MIN_SAMPLES = 20
_MIN_READINGS = 8
# The average number of threads that wait for the GIL.
_GIL_WAITERS = 0.5
_LOCK_SHARE = 0.3
# Time without a core: as a share of the time that threads wanted one, and of the whole capture.
_STARVED_SHARE = 0.25
_STARVED_TIME = 0.1
_PROCESSES_NAMED = 5
_NOTABLE_BYTES = 2**20


def findings_of(profile: Profile, top: Sequence[TopFunction]) -> list[Finding]:
    findings: list[Finding] = []
    if profile.kind in SAMPLED_KINDS and profile.processes and all(map(_is_idle, profile.processes)):
        findings += _busy_children(profile)
        findings.append(_idle(profile))
    findings += _gil_contention(profile)
    findings += _possible_deadlocks(profile)
    findings += _lock_waits(profile)
    findings += _hot_function(profile, top)
    findings += _cpu_starved(profile)
    findings += _parked_threads(profile)
    findings += _top_allocator(profile, top)
    return findings


def _called_from(function: TopFunction) -> str:
    """For a library function, a clause that names its caller in the application."""
    caller = None if function.application else function.caller
    return f", called from {describe_frame(caller)}" if caller else ""


def _is_idle(process: Process) -> bool:
    if process.cpu_seconds is None or not process.elapsed:
        return False
    pauses = sum(
        segment.ticks
        for segment in process.segments
        if (segment.mode, segment.sampler) == ("pausing", "py-spy")
    )
    return process.cpu_seconds < _IDLE_CPU * process.elapsed + _WAKE_SECONDS * pauses * len(process.threads)


def _where_it_waits(profile: Profile, thread: Thread) -> int | None:
    """A wall profile shows where most of the time went. Other kinds have only the dump from their start."""
    if profile.kind == "wall" and thread.runs:
        return max(add_up(thread.runs), key=lambda run: run.weight).stack
    return thread.dump.stack if thread.dump else None


def _idle(profile: Profile) -> Finding:
    waits = [
        (process, thread, profile.frames_of(stack)[::-1])
        for process, thread in profile.threads()
        if (stack := _where_it_waits(profile, thread)) is not None
    ]
    cpu_seconds = sum(process.cpu_seconds or 0.0 for process in profile.processes)
    subject = "The process was" if len(profile.processes) == 1 else "Every process was"
    detail = f"{subject} idle: {format_value(cpu_seconds, 'seconds')} of CPU in {profile.elapsed:.1f} s."
    if waits:
        _, thread, frames = waits[0]
        detail += f" {thread.name or 'Its first thread'} waits in {describe_frame(frames[0])}"
        caller = next((frame for frame in frames if is_application(frame.file)), frames[0])
        detail += "." if caller == frames[0] else f", called from {describe_frame(caller)}."
    if len(profile.processes) == 1 and (children := profile.processes[0].children):
        detail += f" `subprocesses` would add {plural(len(children), 'Python descendant')}."
    threads = [
        {
            "pid": process.pid,
            "thread_id": thread.thread_id,
            "name": thread.name,
            "frames": [frame._asdict() for frame in frames],
        }
        for process, thread, frames in waits[:100]
    ]
    return Finding(
        code=FindingCode.IDLE, detail=detail, evidence={"cpu_seconds": cpu_seconds, "threads": threads}
    )


def _busy_children(profile: Profile) -> Iterator[Finding]:
    for process in profile.processes[:_PROCESSES_NAMED]:
        busy = [child for child in process.children if child.cpu_seconds >= _BUSY_CHILD_CPU * process.elapsed]
        if not busy:
            continue
        busy.sort(key=lambda child: -child.cpu_seconds)
        named = ", ".join(
            f"pid {child.pid} ({child.cpu_seconds / process.elapsed:.0%} of a core)"
            for child in busy[:_PROCESSES_NAMED]
        )
        more = f" and {len(busy) - _PROCESSES_NAMED} more" if len(busy) > _PROCESSES_NAMED else ""
        yield Finding(
            code=FindingCode.BUSY_CHILDREN,
            detail=f"Pid {process.pid} is idle, but its Python children are busy: {named}{more}. "
            "Profile one of them, or all of them with `subprocesses`.",
            evidence={"pid": process.pid, "children": [child.model_dump() for child in busy]},
        )


def _share(thread: Thread, activity: Activity) -> float:
    readings = sum(thread.readings.values())
    return thread.readings.get(activity, 0) / readings if readings else 0.0


def _gil_contention(profile: Profile) -> Iterator[Finding]:
    contended = []
    for process in profile.processes:
        # A short-lived thread counts only for the part of the capture that it lived through.
        rounds = max((sum(thread.readings.values()) for thread in process.threads), default=0)
        if rounds < _MIN_READINGS:
            continue
        waiting = sum(thread.readings.get("gil", 0) for thread in process.threads) / rounds
        if waiting >= _GIL_WAITERS:
            contended.append((waiting, process))
    if not contended:
        return
    waiting, process = max(contended, key=lambda pair: pair[0])
    waiters = sorted((t for t in process.threads if t.readings.get("gil")), key=lambda t: -_share(t, "gil"))
    others = f" This is also true of {plural(len(contended) - 1, 'other process')}." if contended[1:] else ""
    yield Finding(
        code=FindingCode.GIL_CONTENTION,
        detail=f"Threads of pid {process.pid} compete for the GIL: on average {waiting:.1f} were waiting for "
        f"it.{others} More threads won't make this faster; use processes, or code that releases the GIL.",
        evidence={
            "pid": process.pid,
            "mean_waiting_threads": round(waiting, 2),
            "threads": [
                {"thread_id": t.thread_id, "name": t.name, "waiting_share": round(_share(t, "gil"), 2)}
                for t in waiters[:20]
            ],
        },
    )


def _possible_deadlocks(profile: Profile) -> Iterator[Finding]:
    if profile.kind not in DUMP_KINDS:
        return
    for process in list(filter(_looks_deadlocked, profile.processes))[:_PROCESSES_NAMED]:
        yield Finding(
            code=FindingCode.POSSIBLE_DEADLOCK,
            detail=f"Pid {process.pid} may be deadlocked: several threads wait for locks, and the rest wait "
            "for other threads. A wait with a timeout looks the same; `--repeat 3` shows if it moves.",
            evidence={"pid": process.pid, "threads": len(process.threads)},
        )


def _looks_deadlocked(process: Process) -> bool:
    """No thread runs, sleeps or does I/O, so none is left to release a lock."""
    on_locks = sum(thread.lock_frame is not None for thread in process.threads)
    return on_locks >= 2 and all(thread.dump and thread.dump.activity == "lock" for thread in process.threads)


def _lock_waits(profile: Profile) -> Iterator[Finding]:
    waiting_at: dict[int, list[tuple[Process, Thread]]] = defaultdict(list)
    for process, thread in profile.threads():
        if thread.lock_frame is None:
            continue
        enough = sum(thread.readings.values()) >= _MIN_READINGS
        if profile.kind in DUMP_KINDS or (enough and _share(thread, "lock") >= _LOCK_SHARE):
            waiting_at[thread.lock_frame].append((process, thread))
    for index, waiters in sorted(waiting_at.items(), key=lambda item: -len(item[1]))[:3]:
        frame = profile.frames[index]
        names = shorten(", ".join(thread.name or str(thread.thread_id) for _, thread in waiters), 80)
        subject = f"{plural(len(waiters), 'thread')} ({names})"
        evidence: dict[str, object] = {
            **frame._asdict(),
            "threads": [{"pid": p.pid, "thread_id": t.thread_id, "name": t.name} for p, t in waiters[:100]],
        }
        if profile.kind in DUMP_KINDS:
            verb = "waits" if len(waiters) == 1 else "wait"
            detail = f"{subject} {verb} for a lock in {describe_frame(frame)}."
        else:
            share = sum(_share(thread, "lock") for _, thread in waiters) / len(waiters)
            evidence["waiting_share"] = round(share, 2)
            detail = f"{subject} waited for a lock {share:.0%} of the time, in {describe_frame(frame)}."
        yield Finding(code=FindingCode.LOCK_WAIT, detail=detail, evidence=evidence)


def _hot_function(profile: Profile, top: Sequence[TopFunction]) -> Iterator[Finding]:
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
    )


def _starved_seconds(process: Process) -> float:
    """Some kernels count throttled time as waiting for a core too, so the two aren't added up."""
    seconds = max(process.run_queue_seconds or 0.0, process.throttled_seconds or 0.0)
    wanted = seconds + (process.cpu_seconds or 0.0)
    is_starved = seconds > max(_STARVED_SHARE * wanted, _STARVED_TIME * process.elapsed)
    return seconds if is_starved and not _is_idle(process) else 0.0


def _cpu_starved(profile: Profile) -> Iterator[Finding]:
    starved = sorted(filter(_starved_seconds, profile.processes), key=_starved_seconds, reverse=True)
    if not starved:
        return
    process = starved[0]
    waited, throttled, ran = (
        _starved_seconds(process),
        process.throttled_seconds or 0.0,
        process.cpu_seconds or 0.0,
    )
    if throttled >= waited / 2:
        cause = f"its cgroup's CPU limit throttled it for {format_value(throttled, 'seconds')}"
        remedy = "Raise the limit, or use less CPU."
    else:
        cause = f"its threads waited {format_value(waited, 'seconds')} for a core"
        remedy = "Give it more cores, or run less beside it."
    others = f" This is also true of {plural(len(starved) - 1, 'other process')}." if starved[1:] else ""
    yield Finding(
        code=FindingCode.CPU_STARVED,
        detail=f"Pid {process.pid} is short of CPU: in {process.elapsed:.1f} s it ran for "
        f"{format_value(ran, 'seconds')}, and {cause}.{others} {remedy}",
        evidence={
            **process.model_dump(include={"pid", "cpu_seconds", "run_queue_seconds", "throttled_seconds"}),
            "elapsed": round(process.elapsed, 3),
            "starved_processes": len(starved),
        },
    )


def _parked_threads(profile: Profile) -> Iterator[Finding]:
    if profile.kind != "wall":
        return
    sampled = [thread for _, thread in profile.threads() if thread.runs]
    parked = sum(is_parked(profile, thread) for thread in sampled)
    if len(sampled) > parked >= max(2, len(sampled) / 2):
        yield Finding(
            code=FindingCode.PARKED_THREADS,
            detail=f"{parked} of {len(sampled)} threads only waited for work. "
            "Leave them out with `--fold-idle` (`fold_idle` in the API) to see what the others wait for.",
            evidence={"parked": parked, "threads": len(sampled)},
        )


def _top_allocator(profile: Profile, top: Sequence[TopFunction]) -> Iterator[Finding]:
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
        code=code, detail=f"{detail}: {largest.self_share:.0%} of the total.", evidence=largest.model_dump()
    )
