"""`fleetprof cancel`, `delete` and `pin`."""

from typing import Annotated

import typer

from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.client.flows import path_of
from fleetprof.model.base import FINAL_STATUSES

_STOP_SECONDS = 15


def cancel(id: arguments.Id, as_json: arguments.AsJson = False) -> None:
    """Stop a capture. One that is running keeps what it has."""
    with connect() as connection:
        before = connection.find(id)
        connection.json("POST", f"{path_of(before)}/cancel")
        record = connection.json("GET", path_of(before), {"wait": _STOP_SECONDS}, extra_seconds=_STOP_SECONDS)
    if as_json:
        terminal.print_json(record)
    elif before["status"] in FINAL_STATUSES or record["status"] in ("finished", "failed"):
        terminal.say(f"It had already ended, as {record['status']}.")
    elif record["status"] not in FINAL_STATUSES:
        terminal.say("It has been asked to stop, and hasn't yet.")
    else:
        terminal.say(
            "Cancelled." + (" `fleetprof show` has what was captured." if record["has_result"] else "")
        )


def delete(id: arguments.Id) -> None:
    """Delete a capture and its result, or a batch and its members. It is cancelled first."""
    with connect() as connection:
        connection.call("DELETE", path_of(connection.find(id)))
    terminal.say("Deleted.")


def pin(
    id: arguments.Id,
    remove: Annotated[bool, typer.Option("--remove", help="Unpin it.")] = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Keep a capture from expiring and from being evicted."""
    with connect() as connection:
        record = connection.json("DELETE" if remove else "PUT", f"{path_of(connection.find(id))}/pin")
    if as_json:
        terminal.print_json(record)
    else:
        terminal.say("Pinned." if record["pinned"] else "Unpinned.")
