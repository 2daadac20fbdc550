"""`fleetprof nodes`."""

from typing import Annotated

import typer

from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.listings import print_page
from fleetprof.client.plain import Json
from fleetprof.common.network import join_address


def nodes(
    node: arguments.Nodes = None,
    label: arguments.Labels = None,
    status: arguments.PartStatus = None,
    limit: arguments.Limit = None,
    fields: arguments.Fields = None,
    forget: Annotated[
        str | None, typer.Option(metavar="NODE", help="First remove a node that won't come back.")
    ] = None,
    as_json: arguments.AsJson = False,
) -> None:
    """The nodes whose agents have registered."""
    client = connect()
    if forget:
        client.call("DELETE", f"/nodes/{arguments.path_segment(forget)}")
    params = {"node_id": node, "label": label, "status": status, "fields": fields}
    page = client.list_all("/nodes", params, limit)
    empty = "No node matches." if node or label or status else "No node yet. Start `fleetprof-agent` on one."
    print_page(page, _row, empty, fields)


def _row(node: Json) -> terminal.Row:
    return {
        "NODE": node["node_id"],
        "STATUS": node["status"],
        "ADDRESS": join_address(node["host"], node["port"]),
        ">SEEN": terminal.ago(node["last_seen_at"]),
        "VERSION": node["versions"].get("fleetprof"),
        "KINDS": ",".join(node["kinds"]),
        "LABELS": terminal.format_pairs(node["labels"]),
    }
