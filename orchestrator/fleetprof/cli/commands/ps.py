"""`fleetprof ps`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

import typer

from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.listings import print_page
from fleetprof.client.flows import Json
from fleetprof.client.queries import STATE_PAGE
from fleetprof.common.text import format_bytes


def ps(
    match: Annotated[
        str | None,
        typer.Option("--match", "-m", metavar="TEXT", help="Only those with this in their command line."),
    ] = None,
    node: arguments.Nodes = None,
    label: arguments.Labels = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    show_labels: Annotated[
        bool, typer.Option("--show-labels", help="Show every label, not only the role.")
    ] = False,
    limit: Annotated[int | None, typer.Option(min=1)] = None,
    fields: arguments.Fields = None,
    as_json: arguments.AsJson = False,
) -> None:
    """The Python processes on every node, as trees.

    Example:
      fleetprof ps --node 'web-*' --label role=gunicorn-worker
    """
    params = {"match": match, "node_id": node, "label": label, "user": user, "fields": fields}
    with connect() as connection:
        page = connection.listing("/processes", params, limit, STATE_PAGE)

    def rows(processes: list[Json]) -> Iterator[tuple[object, ...]]:
        for branch, process in _as_trees(processes):
            labels, share = process["labels"], process["cpu_share"]
            role = " ".join(filter(None, [labels.get("role"), labels.get("rank")]))
            yield (
                process["node_id"],
                process["pid"],
                process["user"],
                process["python"],
                None if share is None else f"{share:.0%}",
                format_bytes(process["rss_bytes"]),
                terminal.ago(process["started_at"]).removesuffix(" ago"),
                terminal.show_pairs(labels) if show_labels else role,
                branch + process["command"],
            )

    columns = (
        "NODE",
        ">PID",
        "USER",
        "PYTHON",
        ">CPU",
        ">RSS",
        ">AGE",
        "LABELS" if show_labels else "ROLE",
        "COMMAND",
    )
    empty = "No Python process matches. `fleetprof nodes` shows which agents are online."
    print_page(page, columns, rows, empty=empty, as_json=as_json, fields=fields)


def _as_trees(processes: list[Json]) -> Iterator[tuple[str, Json]]:
    """Each process after its parent, with the lines that join them."""
    known = {(process["node_id"], process["pid"]) for process in processes}
    children = defaultdict(list)
    for process in processes:
        parent = (process["node_id"], process["parent_pid"])
        children[parent if parent in known else None].append(process)
    waiting = [("", "", root) for root in reversed(children[None])]
    while waiting:
        branch, indent, process = waiting.pop()
        yield branch, process
        for index, child in enumerate(reversed(children[process["node_id"], process["pid"]])):
            waiting.append(
                (indent + ("├─ " if index else "└─ "), indent + ("│  " if index else "   "), child)
            )
