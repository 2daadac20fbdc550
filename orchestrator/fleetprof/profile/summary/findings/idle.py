"""Findings about processes and threads that only wait."""

from collections.abc import Iterator

from fleetprof.common.text import format_value, plural
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import SAMPLED_KINDS
from fleetprof.model.summary import Finding
from fleetprof.profile.frames.idle import is_parked
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.model import Process, Profile, Thread, add_up
from fleetprof.profile.summary.findings.context import Context
from fleetprof.profile.tasks.groups import waiting_in

# As a share of one core. Each pause by py-spy wakes every thread, which must not make a process look busy.
_IDLE_CPU = 0.01
_WAKE_SECONDS = 40e-6
_BUSY_CHILD_CPU = 0.05
_PROCESSES_NAMED = 5


def is_idle(process: Process) -> bool:
    if process.cpu_seconds is None or not process.elapsed:
        return False
    pauses = sum(
        segment.ticks
        for segment in process.segments
        if (segment.mode, segment.sampler) == ("pausing", "py-spy")
    )
    return process.cpu_seconds < _IDLE_CPU * process.elapsed + _WAKE_SECONDS * pauses * len(process.threads)


def _all_idle(profile: Profile) -> bool:
    return profile.kind in SAMPLED_KINDS and bool(profile.processes) and all(map(is_idle, profile.processes))


def _where_it_waits(profile: Profile, thread: Thread) -> int | None:
    """A wall profile shows where most of the time went. Other kinds have only the dump from their start."""
    if profile.kind == "wall" and thread.runs:
        return max(add_up(thread.runs), key=lambda run: run.weight).stack
    return thread.dump.stack if thread.dump else None


def idle(context: Context) -> Iterator[Finding]:
    profile = context.profile
    if not _all_idle(profile):
        return
    waits = [
        (process, thread, profile.frames_of(stack)[::-1])
        for process, thread in profile.threads()
        if (stack := _where_it_waits(profile, thread)) is not None
    ]
    cpu_seconds = sum(process.cpu_seconds or 0.0 for process in profile.processes)
    subject = "The process was" if len(profile.processes) == 1 else "Every process was"
    detail = f"{subject} idle: {format_value(cpu_seconds, 'seconds')} of CPU in {profile.elapsed:.1f} s."
    if suspended := context.tasks.of(profile.processes[0]):
        tasks, wait = suspended[0]
        detail += f" {waiting_in(tasks.count, tasks.type, wait)}."
    elif waits:
        _, thread, frames = waits[0]
        detail += f" {thread.name or 'Its first thread'} waits in {describe_frame(frames[0])}"
        caller = next((frame for frame in frames if profile.is_application(frame.file)), frames[0])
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
    first = profile.processes[0]
    yield Finding(
        code=FindingCode.IDLE,
        detail=detail,
        evidence={"cpu_seconds": cpu_seconds, "threads": threads},
        next_step=context.commands.capture("stacks", first, subprocesses=bool(first.children)),
    )


def busy_children(context: Context) -> Iterator[Finding]:
    profile = context.profile
    if not _all_idle(profile):
        return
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
            detail=f"Pid {process.pid} is idle, but its Python children are busy: {named}{more}.",
            evidence={"pid": process.pid, "children": [child.model_dump() for child in busy]},
            next_step=context.commands.capture(profile.kind, process, subprocesses=True),
        )


def parked_threads(context: Context) -> Iterator[Finding]:
    profile = context.profile
    if profile.kind != "wall" or profile.tasks:
        return
    sampled = [thread for _, thread in profile.threads() if thread.runs]
    parked = sum(is_parked(profile, thread) for thread in sampled)
    if len(sampled) > parked >= max(2, len(sampled) / 2):
        yield Finding(
            code=FindingCode.PARKED_THREADS,
            detail=f"{parked} of {len(sampled)} threads only waited for work. "
            "Leave them out (`fold_idle`) to see what the others wait for.",
            evidence={"parked": parked, "threads": len(sampled)},
            next_step=context.commands.show(fold_idle=True),
        )
