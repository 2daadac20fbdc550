"""The finding that threads wait for a connection pool. For tasks, see tasks.py."""

from collections import defaultdict
from collections.abc import Iterator

from fleetprof.common.text import plural
from fleetprof.model.codes import FindingCode
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.model.summary import Finding
from fleetprof.profile.frames.location import describe_frame, representative_frame
from fleetprof.profile.model import Frame, Process, Thread
from fleetprof.profile.summary.findings.context import Context
from fleetprof.profile.tasks.waits import pool_waited_for

# Of a thread's time. A dump has one reading, which is all of it.
_WAITING_SHARE = 0.3


def pool_waits(context: Context) -> Iterator[Finding]:
    profile = context.profile
    if profile.tasks or profile.kind not in ("wall", *DUMP_KINDS):
        return
    # By stack: the pool's function, and the application's line.
    waits = {
        stack: (pool, representative_frame(frames, 0, profile.packages))
        for stack in {run.stack for run in profile.totals()}
        if (pool := pool_waited_for(frames := profile.frames_of(stack)))
    }
    waiters: dict[Frame, list[tuple[Process, Thread, Frame]]] = defaultdict(list)
    for process, thread in profile.threads() if waits else ():
        runs = [run for run in thread.runs if run.stack in waits]
        if runs and sum(run.weight for run in runs) >= _WAITING_SHARE * sum(r.weight for r in thread.runs):
            pool, place = waits[max(runs, key=lambda run: run.weight).stack]
            waiters[pool].append((process, thread, place))
    for pool, threads in sorted(waiters.items(), key=lambda item: -len(item[1])):
        process, _, place = threads[0]
        is_dump = profile.kind in DUMP_KINDS
        verb = ("waits" if len(threads) == 1 else "wait") if is_dump else "often waited"
        where = "such as in" if any(other != place for _, _, other in threads) else "in"
        yield Finding(
            code=FindingCode.LOCK_WAIT,
            detail=f"{plural(len(threads), 'thread')} {verb} for a free connection, {where} "
            f"{describe_frame(place)}. The pool ({pool.function}) is too small, or its connections "
            "are not given back.",
            evidence={
                **place._asdict(),
                "pool": pool._asdict(),
                "threads": [
                    {"pid": p.pid, "thread_id": t.thread_id, "name": t.name} for p, t, _ in threads[:100]
                ],
            },
            next_step=context.commands.capture("wall" if is_dump else "stacks", process),
        )
