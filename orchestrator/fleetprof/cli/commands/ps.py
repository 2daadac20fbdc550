"""`fleetprof ps`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

import typer

from fleetprof.cli.backends import backend_for, running_service
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.listings import print_page
from fleetprof.cli.reach.flags import ReachFlags
from fleetprof.client.plain import Json
from fleetprof.common.text import format_bytes
from fleetprof.model.codes import ErrorCode


def _ps(
    reach: ReachFlags,
    match: arguments.Match = None,
    node: arguments.Nodes = None,
    label: arguments.Labels = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    show_labels: Annotated[
        bool, typer.Option("--show-labels", help="Show every label, not only the role.")
    ] = False,
    limit: arguments.Limit = None,
    fields: arguments.Fields = None,
    as_json: arguments.AsJson = False,
) -> None:
    """The Python processes on every node, as trees.

    Examples:
      fleetprof ps --node 'web-*' --label role=gunicorn-worker
      fleetprof ps --pod deploy/web
    """
    params = {"match": match, "node_id": node, "label": label, "user": user, "fields": fields}
    page = backend_for(reach, node).list_processes(params, limit)

    def row(process: Json) -> terminal.Row:
        labels, share = process["labels"], process["cpu_share"]
        role = " ".join(filter(None, [labels.get("role"), labels.get("rank")]))
        return {
            "NODE": process["node_id"],
            ">PID": process["pid"],
            "USER": process["user"],
            "PYTHON": process["python"],
            ">CPU": None if share is None else f"{share:.0%}",
            ">RSS": format_bytes(process["rss_bytes"]),
            ">AGE": terminal.ago(process["started_at"]).removesuffix(" ago"),
            **({"LABELS": terminal.format_pairs(labels)} if show_labels else {"ROLE": role}),
            "COMMAND": process["command"],
        }

    if not (as_json or (fields or "").strip(", ")):
        page["items"] = list(_as_trees(page["items"]))
    is_down = any(warning["code"] == ErrorCode.AGENT_UNREACHABLE for warning in page["warnings"])
    empty = "No process can be listed where the agent is down." if is_down else "No Python process matches."
    if not (page["items"] or reach.avoids_service) and running_service():
        empty += " `fleetprof nodes` shows which agents are online."
    print_page(page, row, empty, fields)


def _as_trees(processes: list[Json]) -> Iterator[Json]:
    """Yields each process after its parent, with the tree's lines put before its command."""
    known = {(process["node_id"], process["pid"]) for process in processes}
    children = defaultdict(list)
    for process in processes:
        parent = (process["node_id"], process["parent_pid"])
        children[parent if parent in known else None].append(process)
    pending = [("", "", root) for root in reversed(children[None])]
    while pending:
        branch, indent, process = pending.pop()
        yield {**process, "command": branch + process["command"]}
        for index, child in enumerate(reversed(children[process["node_id"], process["pid"]])):
            pending.append(
                (indent + ("├─ " if index else "└─ "), indent + ("│  " if index else "   "), child)
            )


ps = arguments.build_command(_ps)
