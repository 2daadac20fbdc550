"""What a dump or a recording says of event loops: how they were used, and where their tasks wait."""

import random
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.tasks.snapshot import take_snapshot
from fleetprof_workers.probe.samplers.builtin.reader.dump_facts import facts_of_groups
from fleetprof_workers.probe.samplers.builtin.reader.loop_watch import SLOW_CALLBACK_SECONDS, Loops
from fleetprof_workers.probe.samplers.builtin.reader.messages import Dumped, EventLoops
from fleetprof_workers.probe.samplers.builtin.reader.thread_stacks import ThreadStacks

_LOOK_SECONDS = 0.01
_WATCH_SECONDS = 2.5 * SLOW_CALLBACK_SECONDS
# On a crowded node, a callback takes longer to show that it is slow.
_MAX_WATCH_SECONDS = 1.0
# A loop that has moved on at so many readings in a row is only busy.
_MOVING_READINGS = 3
_TASK_WATCH_SECONDS, _TASK_LOOK_SECONDS = 0.25, 0.015
# Of a core.
_TASK_LOOK_SHARE = 0.1


def notice_loops(loops: Loops, dumped: Dumped) -> bool:
    """Starts to watch the loops that a dump shows. Returns whether any was in a callback."""
    threads = {thread.inner_id: thread for thread in loops.process.threads.values()}
    positions = [
        loops.notice(threads[one["thread_id"]], one["frames"])
        for one in dumped["threads"]
        if one["frames"] and one["thread_id"] in threads
    ]
    return any(position and position.in_callback for position in positions)


def watch_briefly(loops: Loops) -> None:
    """One stack can't show whether a callback has just begun, or never ends."""
    moving, began_at = 0, time.monotonic()
    while moving < _MOVING_READINGS:
        is_undecided = any(watch.may_be_slow for watch in loops.watches.values())
        if (now := time.monotonic()) - began_at > (_MAX_WATCH_SECONDS if is_undecided else _WATCH_SECONDS):
            return
        moving = 0 if loops.look(now) else moving + 1
        time.sleep(_LOOK_SECONDS)


def _pauses() -> Iterator[None]:
    """The pauses between looks at waiting tasks. They grow with the cost of a look."""
    began_at, look_seconds = time.monotonic(), 0.0
    while (left := began_at + _TASK_WATCH_SECONDS - time.monotonic()) > 0:
        # At even intervals, a task with a steady beat could be in the same place each time.
        pause = max(_TASK_LOOK_SECONDS * random.uniform(0.5, 1.5), look_seconds / _TASK_LOOK_SHARE)
        time.sleep(min(pause, left))
        cpu_before = time.thread_time()
        yield
        look_seconds = time.thread_time() - cpu_before


def describe(loops: Loops, threads: ThreadStacks, *, with_locals: bool = False) -> EventLoops:
    process, tasks = loops.process, None
    with suppress(BadRead, OSError):
        snapshot = take_snapshot(
            process.tasks,
            threads,
            with_locals=with_locals,
            pauses=_pauses(),
            read_facts=partial(facts_of_groups, process, with_values=with_locals),
        )
        tasks = snapshot if process.runs_same_program() else None
    return EventLoops(loops=loops.take_reports(), tasks=tasks)
