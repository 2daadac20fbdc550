"""`fleetprof recorders`."""

from typing import Annotated

import typer

from fleetprof.cli.connection import CliClient
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.listings import print_page
from fleetprof.client.errors import invalid_request
from fleetprof.client.flows import Json
from fleetprof.common.amounts import format_seconds
from fleetprof.model.requests import Selector

app = typer.Typer(help="Recorders, which keep the recent past of processes, and what they did before dying.")

Name = Annotated[str, typer.Argument(help="The recorder's name.", show_default=False)]

_NO_RECORDERS = "No recorder yet. Try `fleetprof recorders add web --match gunicorn`."


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, as_json: arguments.AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_recorders(as_json=as_json)


@app.command("list")
def list_recorders(fields: arguments.Fields = None, as_json: arguments.AsJson = False) -> None:
    """The recorders, how many processes each records, and its last deaths."""
    with CliClient() as client:
        page = client.list_all("/recorders", {"fields": fields})
    print_page(page, _row, _NO_RECORDERS, fields)
    for recorder in [] if terminal.JsonMode.enabled or fields else page["items"]:
        for death in (recorder["state"] or {}).get("last_deaths", []):
            died = f"{death['node_id']}:{death['pid']} died {terminal.ago(death['time'])}"
            command = f"fleetprof show {death['profiling_id'][:8]}"
            terminal.note(f"{recorder['name']}: {died}. {death['detail']} `{command}`")
        _note_problems(recorder)


@app.command()
def add(
    name: Name,
    match: Annotated[
        str | None,
        typer.Option("--match", "-m", metavar="TEXT", help="Processes with this in their command line."),
    ] = None,
    label: arguments.Labels = None,
    node: arguments.Nodes = None,
    keep: Annotated[str, typer.Option(metavar="TIME", help="How far back it remembers.")] = "15m",
    notify: Annotated[
        list[str] | None,
        typer.Option(metavar="DESTINATION", help="Send each death's answer there. Repeatable."),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a recorder of this name.")] = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Record these processes, and those that start later. The agents need --allow-recording.

    Examples:
      fleetprof recorders add web --match gunicorn --label env=prod
      fleetprof cpu --match gunicorn --last 5m
      fleetprof list --tag trigger=exit
    """
    if not (match or label or node):
        raise invalid_request("Say which processes to record.", "Give --match, --label or --node.")
    labels, seconds = arguments.mapping(label, "--label"), arguments.seconds(keep, "--keep")
    with CliClient() as client:
        added = client.add_recorder(
            name, match=match, labels=labels, nodes=node, keep=seconds, notify=notify or (), replace=replace
        )
    recorder = added.model_dump(mode="json")
    if terminal.JsonMode.enabled:
        terminal.print_json(recorder)
        return
    terminal.say(
        f"Recorder {name} keeps {format_seconds(added.keep)} of processes with {_selector(recorder)}."
    )
    if not _note_problems(recorder):
        terminal.note("Agents start within a few seconds. Then add `--last 1m` to `fleetprof cpu` or `wall`.")


@app.command()
def delete(name: Name) -> None:
    """Delete a recorder. The nodes drop what only it kept, and stored profiles stay until they expire."""
    with CliClient() as client:
        client.delete_recorder(name)
    terminal.say("Deleted.")


def _selector(recorder: Json) -> str:
    return str(Selector.model_construct(**recorder["selector"]))


def _row(recorder: Json) -> terminal.Row:
    state = recorder["state"] or {}
    return {
        "RECORDER": recorder["name"],
        ">KEEPS": format_seconds(recorder["keep"]),
        ">PROCESSES": state.get("processes"),
        ">NODES": state.get("nodes"),
        ">RATE": f"{state['rate']:.0f} Hz" if state.get("rate") else None,
        "NOTIFIES": ",".join(recorder["notify"]),
        "SELECTOR": _selector(recorder),
    }


def _note_problems(recorder: Json) -> bool:
    name, state = recorder["name"], recorder["state"] or {}
    if capped := state.get("exits_capped"):
        terminal.note(f"{name}: a crash loop. The last words of {capped:,} deaths were not stored.", "yellow")
    if problem := state.get("problem"):
        terminal.note(f"{name}: {problem['detail']} {problem['remedy']}", "yellow")
    return bool(problem)
