"""`fleetprof destinations`."""

import sys
from typing import Annotated

import typer

from fleetprof.cli.connection import CliClient
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.listings import print_page
from fleetprof.client.flows import Json

app = typer.Typer(
    help="Destinations: the chat channels and webhooks that get the answers of rules and recorders."
)

Name = Annotated[str, typer.Argument(help="The destination's name.", show_default=False)]

_NO_DESTINATIONS = "No destination yet. Try `fleetprof destinations add oncall URL`."


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, as_json: arguments.AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_destinations(as_json=as_json)


@app.command("list")
def list_destinations(fields: arguments.Fields = None, as_json: arguments.AsJson = False) -> None:
    """The destinations, and how their deliveries are going."""
    with CliClient() as client:
        page = client.list_all("/destinations", {"fields": fields})
    print_page(page, _row, _NO_DESTINATIONS, fields)
    for destination in [] if terminal.JsonMode.enabled or fields else page["items"]:
        if problem := destination["state"]["problem"]:
            terminal.note(f"{destination['name']}: {problem['detail']} {problem['remedy']}", "yellow")


@app.command()
def add(
    name: Name,
    url: Annotated[
        str,
        typer.Argument(
            help="Or - for standard input, which keeps it out of your history.", show_default=False
        ),
    ],
    format: Annotated[
        str | None, typer.Option(help="webhook or slack. Default: slack for hooks.slack.com.", metavar="NAME")
    ] = None,
    secret: Annotated[
        str | None,
        typer.Option(
            envvar="FLEETPROF_WEBHOOK_SECRET", help="Signs a webhook. Default: a new one is printed."
        ),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a destination of this name.")] = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Add a destination. Its URL and its secret are never shown again.

    Examples:
      fleetprof destinations add oncall https://hooks.slack.com/services/T0/B0/XXXX
      fleetprof destinations test oncall
    """
    url = sys.stdin.readline() if url == "-" else url
    with CliClient() as client:
        added = client.add_destination(name, url, format=format, secret=secret, replace=replace)
    if terminal.JsonMode.enabled:
        terminal.print_json(added.model_dump(mode="json"))
        return
    if added.secret:
        terminal.say(added.secret)
        terminal.note("That secret signs its messages. It can't be shown again.")
    terminal.note(
        f'Added {name}. Try `fleetprof destinations test {name}`, and then put notify = "{name}" in a rule.'
    )


@app.command()
def test(name: Name, as_json: arguments.AsJson = False) -> None:
    """Send a test message now."""
    with CliClient() as client:
        tested = client.test_destination(name)
    if terminal.JsonMode.enabled:
        terminal.print_json(tested.model_dump(mode="json"))
    else:
        terminal.say(f"{tested.host} took the message.")


@app.command()
def delete(name: Name) -> None:
    """Delete a destination, and the messages that wait for it."""
    with CliClient() as client:
        client.delete_destination(name)
    terminal.say("Deleted.")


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
