"""`fleetprof recorders`."""

from typing import Annotated

import typer

from fleetprof.cli.commands.admin.named import Name, Replace, named_app, note_problem
from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.client.errors import invalid_request
from fleetprof.client.plain import Json
from fleetprof.common.amounts import format_seconds
from fleetprof.model.requests import Selector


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
        "NATIVE": "yes" if recorder["native"] else None,
        "NOTIFIES": ",".join(recorder["notify"]),
        "SELECTOR": _selector(recorder),
    }


def _notes(recorder: Json) -> None:
    name, state = recorder["name"], recorder["state"] or {}
    for death in state.get("last_deaths", []):
        died = f"{death['node_id']}:{death['pid']} died {terminal.ago(death['time'])}"
        terminal.note(f"{name}: {died}. {death['detail']} `fleetprof show {death['profiling_id'][:8]}`")
    if capped := state.get("exits_capped"):
        terminal.note(f"{name}: a crash loop. The last words of {capped:,} deaths were not stored.", "yellow")
    note_problem(recorder)


app = named_app(
    "recorder",
    _row,
    help="Recorders, which keep the recent past of processes, and what they did before dying.",
    first_step="Try `fleetprof recorders add web --match gunicorn`.",
    on_delete="The nodes drop what only it kept, and stored profiles stay until they expire.",
    notes=_notes,
)


@app.command()
def add(
    name: Name,
    match: arguments.Match = None,
    label: arguments.Labels = None,
    node: arguments.Nodes = None,
    keep: Annotated[str, typer.Option(metavar="TIME", help="How far back it remembers.")] = "15m",
    native: Annotated[bool, typer.Option("--native", help="Record native frames too.")] = False,
    notify: Annotated[
        list[str] | None,
        typer.Option(metavar="DESTINATION", help="Send each death's answer there. Repeatable."),
    ] = None,
    replace: Replace = False,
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
    added = connect().add_recorder(
        name,
        match=match,
        labels=labels,
        nodes=node,
        keep=seconds,
        native=native,
        notify=notify or (),
        replace=replace,
    )
    recorder = added.model_dump(mode="json")
    terminal.finish_if_json(recorder)
    terminal.say(
        f"Recorder {name} keeps {format_seconds(added.keep)} of processes with {_selector(recorder)}."
    )
    _notes(recorder)
    if not (added.state and added.state.problem):
        terminal.note("Agents start within a few seconds. Then add `--last 1m` to `fleetprof cpu` or `wall`.")
