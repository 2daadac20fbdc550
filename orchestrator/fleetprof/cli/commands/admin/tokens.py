"""`fleetprof tokens` and `audit`."""

from datetime import datetime
from typing import Annotated

import typer

from fleetprof.cli.commands.admin.named import Name, named_app
from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.listings import print_page
from fleetprof.client.plain import Json


def _row(token: Json) -> terminal.Row:
    return {
        "NAME": token["name"],
        "ROLE": token["role"],
        "MADE": terminal.ago(token["created_at"]) or "settings",
        "KINDS": ",".join(token["kinds"]),
        "NODE LABELS": terminal.format_pairs(token["labels"]),
    }


app = named_app(
    "token", _row, help="Make, list and revoke access tokens.", first_step="Try `fleetprof tokens create`."
)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Shown in records and in the audit log.")],
    role: Annotated[str, typer.Option(help="read, profile, admin or agent.")] = "read",
    label: Annotated[
        list[str] | None,
        typer.Option("--label", "-l", metavar="K=GLOB", help="Only nodes with this label. Repeatable."),
    ] = None,
    kind: Annotated[list[str] | None, typer.Option("--kind", help="Only this kind. Repeatable.")] = None,
    as_json: arguments.AsJson = False,
) -> None:
    """Create a token and print it. It can't be shown again.

    Example:
      fleetprof tokens create ml-oncall --role profile --label team=ml --kind cpu --kind stacks
    """
    body = {"name": name, "role": role, "labels": arguments.mapping(label, "--label"), "kinds": kind or []}
    created = connect().json("POST", "/tokens", body=body, idempotent=False)
    terminal.finish_if_json(created)
    terminal.say(created["token"])
    terminal.note(f"That is the {role} token {name}. It can't be shown again.")


@app.command()
def revoke(name: Name) -> None:
    """Stop a token from working."""
    connect().call("DELETE", f"/tokens/{arguments.path_segment(name)}")
    terminal.say("Revoked.")


def audit(
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Only what this token did.")] = None,
    node: Annotated[str | None, typer.Option("--node", "-n", help="Only captures on this node.")] = None,
    limit: arguments.Limit = 50,
    as_json: arguments.AsJson = False,
) -> None:
    """Who profiled what, and who changed access. Newest first."""
    page = connect().list_all("/audit", {"by": by, "node_id": node}, limit)

    def row(entry: Json) -> terminal.Row:
        return {
            "TIME": datetime.fromisoformat(entry["time"]).strftime("%Y-%m-%d %H:%M:%SZ"),
            **{name.upper(): entry[name] for name in ("by", "action", "kind")},
            "TARGET": entry["node_id"] and f"{entry['node_id']}:{entry['pid'] or '?'}",
            **{name.upper(): entry[name] for name in ("subject", "detail")},
        }

    print_page(page, row, "No entry in the audit log matches.")
