"""`fleetprof workers`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.listings import print_page
from fleetprof.client.flows import Json
from fleetprof.common.amounts import format_seconds
from fleetprof.common.text import format_bytes


def workers(
    host: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Only those on these hosts. Repeatable.")
    ] = None,
    status: Annotated[str | None, typer.Option(help="online or silent.")] = None,
    limit: Annotated[int | None, typer.Option(min=1)] = None,
    fields: arguments.Fields = None,
    as_json: arguments.AsJson = False,
) -> None:
    """The workers, which carry captures from the queue to the agents."""
    with connect() as connection:
        page = connection.listing("/workers", {"host": host, "status": status, "fields": fields}, limit)
    empty = "No worker matches." if host or status else "No worker. Start `fleetprof-worker`."
    columns = (
        "WORKER",
        "STATUS",
        "HOST",
        ">PID",
        ">UP",
        ">SEEN",
        ">IN FLIGHT",
        ">WAIT P95",
        ">MEMORY",
        "VERSION",
    )
    print_page(page, columns, _rows, empty=empty, as_json=as_json, fields=fields)


def _rows(workers: list[Json]) -> Iterator[tuple[object, ...]]:
    for worker in workers:
        yield (
            worker["id"],
            worker["status"],
            worker["host"],
            worker["pid"],
            format_seconds(worker["uptime"]),
            terminal.ago(worker["last_seen_at"]),
            worker["calls_in_flight"],
            format_seconds(worker["queue_wait"]["p95"]),
            worker["memory_bytes"] and format_bytes(worker["memory_bytes"]),
            worker["version"],
        )
