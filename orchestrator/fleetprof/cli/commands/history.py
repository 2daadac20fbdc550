"""`fleetprof list`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.listings import print_page
from fleetprof.client import flows
from fleetprof.client.flows import Json
from fleetprof.common.text import plural


def history(
    batches: Annotated[bool, typer.Option("--batches", help="List batches instead of profiles.")] = False,
    status: Annotated[
        str | None, typer.Option(help="queued, running, finished, failed or cancelled.")
    ] = None,
    kind: Annotated[str | None, typer.Option(help="cpu, wall, gil, stacks or memory.")] = None,
    node: Annotated[str | None, typer.Option("--node", "-n", help="Only this node's.")] = None,
    batch: Annotated[str | None, typer.Option(metavar="ID", help="Only this batch's members.")] = None,
    tag: Annotated[list[str] | None, typer.Option("--tag", metavar="K=V", help="Repeatable.")] = None,
    label: arguments.Labels = None,
    pinned: Annotated[bool, typer.Option("--pinned", help="Only pinned ones.")] = False,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2h, or 2026-03-01T14:00.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    fields: arguments.Fields = None,
    as_json: arguments.AsJson = False,
) -> None:
    """The history of captures, newest first.

    Example:
      fleetprof list --tag release=1.4 --since 2h
    """
    params = {
        "status": status,
        "kind": kind,
        "node_id": node,
        "batch_id": batch and flows.checked_id(batch),
        "tag": tag,
        "label": label,
        "pinned": pinned or None,
        "since": arguments.moment(since, "--since"),
        "until": arguments.moment(until, "--until"),
        "fields": fields,
    }
    with connect() as connection:
        page = connection.listing("/batches" if batches else "/profiles", params, limit)
    empty = "Nothing matches." if any(params.values()) else "Nothing yet. Try `fleetprof cpu --pid PID`."
    columns = ("ID", "KIND", "STATUS", "TARGET", ">WHEN", "BY", "NOTES")
    print_page(page, columns, _rows, empty=empty, as_json=as_json, fields=fields)
    if not as_json and not (batches or batch) and any(record.get("batch_id") for record in page["items"]):
        terminal.note("Some are members of batches. --batches lists those.")


def _rows(records: list[Json]) -> Iterator[tuple[object, ...]]:
    for record in records:
        if "counts" in record:
            target, about = plural(record["total"], "process"), (record["selector"] or {}).get("match")
        else:
            target, about = (
                f"{record['node_id']}:{record['pid'] or '?'}",
                (record["process"] or {}).get("command"),
            )
        marks = [mark for mark in ("pinned", "evicted") if record.get(mark)]
        notes = [(record["error"] or {}).get("code"), *marks, terminal.show_pairs(record["tags"]), about]
        when, by = terminal.ago(record["created_at"]), record["submitted_by"]
        yield (
            flows.id_of(record),
            record["kind"],
            record["status"],
            target,
            when,
            by,
            "  ".join(filter(None, notes)),
        )
