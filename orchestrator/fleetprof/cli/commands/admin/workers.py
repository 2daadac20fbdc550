"""`fleetprof workers`."""

from typing import Annotated

import typer

from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.listings import print_page
from fleetprof.client.plain import Json
from fleetprof.common.amounts import format_seconds
from fleetprof.common.text import format_bytes


def workers(
    host: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Only those on these hosts. Repeatable.")
    ] = None,
    status: arguments.PartStatus = None,
    limit: arguments.Limit = None,
    fields: arguments.Fields = None,
    as_json: arguments.AsJson = False,
) -> None:
    """The workers, which carry captures from the queue to the agents."""
    page = connect().list_all("/workers", {"host": host, "status": status, "fields": fields}, limit)
    empty = "No worker matches." if host or status else "No worker. Start `fleetprof-worker`."
    print_page(page, _row, empty, fields)


def _row(worker: Json) -> terminal.Row:
    return {
        "WORKER": worker["id"],
        "STATUS": worker["status"],
        "HOST": worker["host"],
        ">PID": worker["pid"],
        ">UP": format_seconds(worker["uptime"]),
        ">SEEN": terminal.ago(worker["last_seen_at"]),
        ">IN FLIGHT": worker["calls_in_flight"],
        ">WAIT P95": format_seconds(worker["queue_wait"]["p95"]),
        ">MEMORY": worker["memory_bytes"] and format_bytes(worker["memory_bytes"]),
        "VERSION": worker["version"],
    }
