"""Waiting for a capture with a progress bar, and what Ctrl-C does meanwhile."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from fleetprof.cli.backends import AnyJob
from fleetprof.cli.output import terminal
from fleetprof.common.text import plural, printable
from fleetprof.model.base import FINAL_STATUSES
from fleetprof.model.kinds import CENSUS_KINDS, DUMP_KINDS

if TYPE_CHECKING:
    from rich.progress import Progress

    from fleetprof.model.records import BatchRecord, ProfileRecord

_POLL_SECONDS = 0.25
_QUEUE_WARNING_SECONDS = 5.0


def progress_bar(*, shown: bool = True) -> "Progress":
    from rich.progress import BarColumn, Progress, TextColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[state]}", markup=False),
        console=terminal.err,
        transient=True,
        redirect_stdout=False,
        disable=not (shown and terminal.err.is_terminal),
    )


def follow(
    job: AnyJob,
    *,
    cancel_on_interrupt: bool = False,
    show_bar: bool = True,
    before: Callable[[], None] = lambda: None,
) -> AnyJob:
    """Calls `before`, then waits for the job to end. A second Ctrl-C, after a cancel, stops the waiting."""
    try:
        before()
        _wait(job, show_bar)
    except KeyboardInterrupt:
        if not cancel_on_interrupt:
            raise
        terminal.note("Cancelling. What was captured so far is kept.")
        _wait(job.cancel(), show_bar)
    return job


def _wait(job: AnyJob, show_bar: bool) -> None:
    # A dump is usually over before a bar could be drawn.
    if job.status not in FINAL_STATUSES:
        job.poll(_POLL_SECONDS)
    if job.status in FINAL_STATUSES:
        return
    began = time.monotonic()
    running_since, warned = None, False
    with progress_bar(shown=show_bar) as progress:
        task = progress.add_task(f"{job.record.kind} {job.id[:8]}", total=None, state=job.status)
        while job.status not in FINAL_STATUSES:
            job.poll(2.0 if progress.disable else _POLL_SECONDS)
            now = time.monotonic()
            if job.status == "running":
                running_since = running_since or now - 2 * _POLL_SECONDS
                done, total, state = _state(job.record, now - running_since)
                progress.update(task, completed=done, total=total, state=state)
            elif job.status == "queued" and now - began > _QUEUE_WARNING_SECONDS and not warned:
                warned = True
                hint = "`fleetprof health` shows whether a worker and the node's agent are up."
                terminal.note(f"The capture is still queued. {hint}", "yellow")


def _state(record: "ProfileRecord | BatchRecord", elapsed: float) -> tuple[float, float, str]:
    """The bar's position, its length, and the text beside it."""
    # Not imported before a probe has been started, which the whole command waits for.
    from fleetprof.model.records import BatchRecord, ProfileRecord

    duration = (record.repeat - 1) * record.interval if record.kind in DUMP_KINDS else record.duration
    if isinstance(record, ProfileRecord) and record.progress:
        return record.progress.share, 1, printable(record.progress.detail)
    if elapsed < duration and not (record.last or record.since or record.kind in CENSUS_KINDS):
        members = f", {plural(record.total, 'process')}" if isinstance(record, BatchRecord) else ""
        return elapsed, duration, f"{elapsed:.0f} of {duration:g} s{members}"
    if isinstance(record, BatchRecord):
        ended = record.total - record.counts["queued"] - record.counts["running"]
        return ended, record.total, f"{ended:,} of {record.total:,} done"
    return int(record.kind not in CENSUS_KINDS), 1, "waiting for the result"
