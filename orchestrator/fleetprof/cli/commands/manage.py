"""`fleetprof cancel`, `delete` and `pin`."""

from typing import Annotated

import typer

from fleetprof.cli.backends import find_job, record_json
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal

_STOP_SECONDS = 15


def cancel(id: arguments.Id, as_json: arguments.AsJson = False) -> None:
    """Stop a capture. A running one keeps its partial result."""
    job = find_job(id)
    had_ended = job.record.is_final
    job.cancel().poll(_STOP_SECONDS)
    if had_ended or job.status in ("finished", "failed"):
        text = f"It had already ended, as {job.status}."
    elif not job.record.is_final:
        text = "It has been asked to stop, but is still running."
    else:
        text = "Cancelled." + (" `fleetprof show` has what was captured." if job.has_result else "")
    terminal.print_json_or_text(record_json(job), text)


def delete(id: arguments.Id) -> None:
    """Delete a capture and its result, or a batch and its members. It is cancelled first."""
    find_job(id).delete()
    terminal.say("Deleted.")


def pin(
    id: arguments.Id,
    remove: Annotated[bool, typer.Option("--remove", help="Unpin it.")] = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Keep a capture from expiring and from being evicted."""
    job = find_job(id).unpin() if remove else find_job(id).pin()
    terminal.print_json_or_text(record_json(job), "Pinned." if job.record.pinned else "Unpinned.")
