"""Dumps of ranks whose groups were read."""

from fleetprof.profile.model import ThreadMovement
from fleetprof.profile.training import GroupCall, Membership, spans_of
from support.fleet_profiles import ALL_REDUCE, LOAD_BATCH, dumped
from support.profiles import merge


def job_of(groups, *, waited=1.0, stopped=(), absent=(), new=(), stacks=None):
    """`groups` has, for each rank, the ranks of the group on which it waits, or None if it is elsewhere."""
    members = []
    for rank, group in enumerate(groups):
        labels = {"role": "training-rank", "rank": str(rank), "world_size": str(len(groups))}
        stack = stacks[rank] if stacks else ALL_REDUCE if group else LOAD_BATCH
        one = dumped(stack, pid=rank + 1, labels=labels, watched_seconds=1.0)
        (process,) = one.processes
        process.membership, process.stopped = (
            Membership(has_subgroups=True),
            "signal" if rank in stopped else None,
        )
        (thread,) = process.threads
        thread.progress, thread.dump.waited_seconds = (
            ThreadMovement(cpu_seconds=0.0, wakeups=int(rank in new)),
            waited,
        )
        thread.dump.group_call = GroupCall(group=str(len(group)), spans=spans_of(group)) if group else None
        members += [] if rank in absent else [one]
    return merge("stacks", members)
