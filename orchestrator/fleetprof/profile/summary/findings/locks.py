"""Findings about threads that wait for a lock or for the GIL."""

from collections import defaultdict
from collections.abc import Iterator

from fleetprof.common.text import capitalized, plural, shorten
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.model.summary import Finding
from fleetprof.profile.fleet.members import thread_name
from fleetprof.profile.frames.deadlock import holder_of
from fleetprof.profile.frames.location import describe_frame, representative_frame
from fleetprof.profile.frames.progress import sign_of_progress
from fleetprof.profile.model import Activity, Process, Profile, Thread
from fleetprof.profile.summary.findings.context import Context

_MIN_READINGS = 8
# The average number of threads that wait for the GIL.
_GIL_WAITERS = 0.5
_LOCK_SHARE = 0.3


def _share(thread: Thread, activity: Activity) -> float:
    readings = sum(thread.readings.values())
    return thread.readings.get(activity, 0) / readings if readings else 0.0


def gil_contention(context: Context) -> Iterator[Finding]:
    profile = context.profile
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
        next_step=context.commands.capture("gil", process)
        if profile.kind != "gil"
        else context.commands.show(thread=str(waiters[0].thread_id)),
    )


def lock_waits(context: Context) -> Iterator[Finding]:
    profile = context.profile
    waiting_at: dict[int, list[tuple[Process, Thread]]] = defaultdict(list)
    for process, thread in profile.threads():
        if thread.lock_frame is None:
            continue
        enough = sum(thread.readings.values()) >= _MIN_READINGS
        if profile.kind in DUMP_KINDS or (enough and _share(thread, "lock") >= _LOCK_SHARE):
            waiting_at[thread.lock_frame].append((process, thread))
    lasting = [item for item in waiting_at.items() if not _is_passing(profile, item[1])]
    for index, waiters in sorted(lasting, key=lambda item: -len(item[1]))[:3]:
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
        detail += _holder(profile, *waiters[0])
        # Over time, a profile shows what the lock's holder does. At one moment, a dump does.
        command = context.commands.capture("wall" if profile.kind in DUMP_KINDS else "stacks", waiters[0][0])
        yield Finding(code=FindingCode.LOCK_WAIT, detail=detail, evidence=evidence, next_step=command)


def _is_passing(profile: Profile, waiters: list[tuple[Process, Thread]]) -> bool:
    """In a dump, one thread that soon gets its lock is what locks are for."""
    is_alone = len({id(process) for process, _ in waiters}) == len(waiters)
    return (
        profile.kind in DUMP_KINDS
        and is_alone
        and all(sign_of_progress(profile, process, thread) for process, thread in waiters)
    )


def _holder(profile: Profile, process: Process, waiter: Thread) -> str:
    """A sampled profile's dump is of its first moment, and the holder has changed since."""
    holder = holder_of(process, waiter)
    if (
        not (profile.kind in DUMP_KINDS and holder and holder.dump and waiter.lock)
        or holder.lock_frame is not None
    ):
        return ""
    place = representative_frame(profile.frames_of(holder.dump.stack), 0, profile.packages)
    holds = "holds" if waiter.lock.owner_was_read else "seems to hold"
    return f" {capitalized(thread_name(holder))} {holds} it, in {describe_frame(place)}."
