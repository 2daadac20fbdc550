"""`fleetprof nodes`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.listings import print_page
from fleetprof.client.flows import Json
from fleetprof.common.network import join_address


def nodes(
    node: arguments.Nodes = None,
    label: arguments.Labels = None,
    status: Annotated[str | None, typer.Option(help="online, silent or stopped.")] = None,
    limit: Annotated[int | None, typer.Option(min=1)] = None,
    fields: arguments.Fields = None,
    forget: Annotated[
        str | None, typer.Option(metavar="NODE", help="First drop a node that is gone for good.")
    ] = None,
    as_json: arguments.AsJson = False,
) -> None:
    """The nodes whose agents have registered."""
    with connect() as connection:
        if forget:
            connection.call("DELETE", f"/nodes/{arguments.in_path(forget)}")
        page = connection.listing(
            "/nodes", {"node_id": node, "label": label, "status": status, "fields": fields}, limit
        )
    empty = "No node matches." if node or label or status else "No node yet. Start `fleetprof-agent` on one."
    columns = ("NODE", "STATUS", "ADDRESS", ">SEEN", "VERSION", "KINDS", "LABELS")
    print_page(page, columns, _rows, empty=empty, as_json=as_json, fields=fields)


def _rows(nodes: list[Json]) -> Iterator[tuple[object, ...]]:
    for node in nodes:
        yield (
            node["node_id"],
            node["status"],
            join_address(node["host"], node["port"]),
            terminal.ago(node["last_seen_at"]),
            node["versions"].get("fleetprof"),
            ",".join(node["kinds"]),
            terminal.show_pairs(node["labels"]),
        )
