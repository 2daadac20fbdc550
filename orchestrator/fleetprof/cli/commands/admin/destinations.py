"""`fleetprof destinations`."""

import sys
from typing import Annotated

import typer

from fleetprof.cli.commands.admin.named import Name, Replace, named_app
from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.client.plain import Json


def _row(destination: Json) -> terminal.Row:
    state = destination["state"]
    return {
        "DESTINATION": destination["name"],
        "STATUS": "warning" if state["problem"] else "on",
        "FORMAT": destination["format"],
        "HOST": destination["host"],
        ">WAITING": state["waiting"],
        ">DELIVERED": terminal.ago(state["delivered_at"]),
    }


app = named_app(
    "destination",
    _row,
    help="Destinations: the chat channels and webhooks that get the answers of rules and recorders.",
    first_step="Try `fleetprof destinations add oncall URL`.",
    on_delete="The messages that wait for it are dropped.",
)


@app.command()
def add(
    name: Name,
    url: Annotated[str, typer.Argument(help="Or - for standard input, which keeps it out of your history.")],
    format: Annotated[
        str | None, typer.Option(help="webhook or slack. Default: slack for hooks.slack.com.", metavar="NAME")
    ] = None,
    secret: Annotated[
        str | None,
        typer.Option(
            envvar="FLEETPROF_WEBHOOK_SECRET", help="Signs a webhook. Default: a new one is printed."
        ),
    ] = None,
    replace: Replace = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Add a destination. Its URL and its secret are never shown again.

    Examples:
      fleetprof destinations add oncall https://hooks.slack.com/services/T0/B0/XXXX
      fleetprof destinations test oncall
    """
    url = sys.stdin.readline() if url == "-" else url
    added = connect().add_destination(name, url, format=format, secret=secret, replace=replace)
    terminal.finish_if_json(added.model_dump(mode="json"))
    if added.secret:
        terminal.say(added.secret)
        terminal.note("That secret signs its messages. It can't be shown again.")
    terminal.note(
        f'Added {name}. Try `fleetprof destinations test {name}`, and then put notify = "{name}" in a rule.'
    )


@app.command()
def test(name: Name, as_json: arguments.AsJson = False) -> None:
    """Send a test message now."""
    tested = connect().test_destination(name)
    terminal.print_json_or_text(tested.model_dump(mode="json"), f"{tested.host} took the message.")
