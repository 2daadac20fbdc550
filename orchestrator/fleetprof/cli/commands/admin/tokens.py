"""`fleetprof tokens` and `audit`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

import typer

from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.listings import print_page
from fleetprof.client.flows import Json

app = typer.Typer(help="Make, list and revoke access tokens.")


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, as_json: arguments.AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_tokens(as_json)


@app.command("list")
def list_tokens(as_json: arguments.AsJson = False) -> None:
    """Their names and limits."""
    with connect() as connection:
        page = connection.listing("/tokens", {})

    def rows(tokens: list[Json]) -> Iterator[tuple[object, ...]]:
        for token in tokens:
            made = terminal.ago(token["created_at"]) or "settings"
            yield (
                token["name"],
                token["role"],
                made,
                ",".join(token["kinds"]),
                terminal.show_pairs(token["labels"]),
            )

    print_page(page, ("NAME", "ROLE", "MADE", "KINDS", "NODE LABELS"), rows, empty="None.", as_json=as_json)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Shown in records and in the audit log.", show_default=False)],
    role: Annotated[str, typer.Option(help="read, profile, admin or agent.")] = "read",
    label: Annotated[
        list[str] | None,
        typer.Option("--label", "-l", metavar="K=GLOB", help="Only nodes with it. Repeatable."),
    ] = None,
    kind: Annotated[list[str] | None, typer.Option("--kind", help="Only this kind. Repeatable.")] = None,
    as_json: arguments.AsJson = False,
) -> None:
    """Print a new token. It can't be shown again.

    Example:
      fleetprof tokens create ml-oncall --role profile --label team=ml --kind cpu --kind stacks
    """
    body = {"name": name, "role": role, "labels": arguments.mapping(label, "--label"), "kinds": kind or []}
    with connect() as connection:
        created = connection.json("POST", "/tokens", body=body, repeatable=False)
    if as_json:
        terminal.print_json(created)
    else:
        terminal.say(created["token"])
        terminal.note(f"That is the {role} token {name}. It can't be shown again.")


@app.command()
def revoke(name: Annotated[str, typer.Argument(show_default=False)]) -> None:
    """Stop a token from working."""
    with connect() as connection:
        connection.call("DELETE", f"/tokens/{arguments.in_path(name)}")
    terminal.say("Revoked.")


def audit(
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Only what this token did.")] = None,
    node: Annotated[str | None, typer.Option("--node", "-n", help="Only captures on this node.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    as_json: arguments.AsJson = False,
) -> None:
    """Who profiled what, and who changed access. Newest first."""
    with connect() as connection:
        page = connection.listing("/audit", {"by": by, "node_id": node}, limit)

    def rows(entries: list[Json]) -> Iterator[tuple[object, ...]]:
        for entry in entries:
            time = datetime.fromisoformat(entry["time"]).strftime("%Y-%m-%d %H:%M:%SZ")
            target = entry["node_id"] and f"{entry['node_id']}:{entry['pid'] or '?'}"
            yield time, entry["by"], entry["action"], entry["kind"], target, entry["subject"], entry["detail"]

    columns = ("TIME", "BY", "ACTION", "KIND", "TARGET", "SUBJECT", "DETAIL")
    print_page(page, columns, rows, empty="The log has nothing of the kind.", as_json=as_json)
