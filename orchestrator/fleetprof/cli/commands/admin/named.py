"""The commands that `fleetprof rules`, `recorders`, `destinations` and `tokens` share."""

from collections.abc import Callable
from typing import Annotated

import typer

from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.listings import print_page
from fleetprof.client.base import named_path
from fleetprof.client.plain import Json

Name = Annotated[str, typer.Argument(help="Its name.")]
Replace = Annotated[bool, typer.Option("--replace", help="Replace the one that has this name.")]


def note_problem(item: Json) -> None:
    if problem := (item.get("state") or {}).get("problem"):
        terminal.note(f"{item['name']}: {problem['detail']} {problem['remedy']}", "yellow")


def named_app(
    noun: str,
    row: Callable[[Json], terminal.Row],
    *,
    help: str,
    first_step: str,
    on_delete: str = "",
    notes: Callable[[Json], None] = note_problem,
) -> typer.Typer:
    """A group whose default is `list`. With `on_delete` it has `delete`. `notes` prints below the table."""
    app = typer.Typer(help=help)

    @app.callback(invoke_without_command=True)
    def list_by_default(context: typer.Context, as_json: arguments.AsJson = False) -> None:
        if context.invoked_subcommand is None:
            list_all()

    @app.command("list", help=f"List the {noun}s.")
    def list_all(fields: arguments.Fields = None, as_json: arguments.AsJson = False) -> None:
        page = connect().list_all(f"/{noun}s", {"fields": fields})
        print_page(page, row, f"No {noun} yet. {first_step}", fields)
        if not fields:
            for item in page["items"]:
                notes(item)

    def delete(name: Name) -> None:
        connect().call("DELETE", named_path(noun, name))
        terminal.say("Deleted.")

    if on_delete:
        app.command(help=f"Delete a {noun}. {on_delete}")(delete)
    return app
