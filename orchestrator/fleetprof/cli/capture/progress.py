"""Waiting for a capture with a progress bar, and what Ctrl-C does meanwhile."""

import time
from collections.abc import Callable

from rich.progress import BarColumn, Progress, TextColumn

from fleetprof.cli.connection import Connection
from fleetprof.cli.output import terminal
from fleetprof.client import flows
from fleetprof.client.flows import Json
from fleetprof.common.text import plural
from fleetprof.model.base import FINAL_STATUSES

_POLL_SECONDS = 0.25
_QUEUED_FOR_LONG_SECONDS = 5.0


def progress_bar(*, shown: bool = True) -> Progress:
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
    connection: Connection,
    record: Json,
    *,
    ours: bool,
    bar: bool = True,
    first: Callable[[], None] = lambda: None,
) -> Json:
    """The final record. Ctrl-C cancels a capture that is `ours`, and a second one stops waiting for it."""
    try:
        first()
        return _watch(connection, record, bar)
    except KeyboardInterrupt:
        if not ours:
            raise
        terminal.note("Cancelling. What was captured so far is kept.")
        return _watch(connection, connection.json("POST", f"{flows.path_of(record)}/cancel"), bar)


def _watch(connection: Connection, record: Json, bar: bool) -> Json:
    began = time.monotonic()
    running_since, mentioned = None, False
    with progress_bar(shown=bar and record["status"] not in FINAL_STATUSES) as progress:
        task = progress.add_task(record["kind"], total=None, state=record["status"])
        while record["status"] not in FINAL_STATUSES:
            record = connection.run(
                flows.poll(connection.api, record, 2.0 if progress.disable else _POLL_SECONDS)
            )
            now = time.monotonic()
            if record["status"] == "running":
                running_since = running_since or now - _POLL_SECONDS
                done, total, state = _state(record, now - running_since)
                progress.update(task, completed=done, total=total, state=state)
            elif record["status"] == "queued" and now - began > _QUEUED_FOR_LONG_SECONDS and not mentioned:
                mentioned = True
                terminal.note(
                    "It is still queued. `fleetprof health` says whether a worker and its agent are up.",
                    "yellow",
                )
    return record


def _state(record: Json, elapsed: float) -> tuple[float, float, str]:
    duration = 0 if record["kind"] == "stacks" else record["duration"]
    counts = record.get("counts")
    if elapsed < duration:
        members = f", {plural(record['total'], 'process')}" if counts else ""
        return elapsed, duration, f"{elapsed:.0f} of {duration:g} s{members}"
    if counts:
        ended = record["total"] - counts["queued"] - counts["running"]
        return ended, record["total"], f"{ended:,} of {record['total']:,} done"
    return 1, 1, "waiting for the result"
