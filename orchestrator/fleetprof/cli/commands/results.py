"""`fleetprof show` and `get`."""

from typing import Annotated

import typer

from fleetprof.cli.capture.progress import follow
from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.results import Delivery
from fleetprof.model.base import FINAL_STATUSES


def show(
    id: arguments.Id,
    focus: arguments.Focus = None,
    thread: arguments.Thread = None,
    label: arguments.Labels = None,
    fold_idle: arguments.FoldIdle = False,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="If it isn't over, print its status instead.")
    ] = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Print a capture's answer, once it has one.

    Example:
      fleetprof show ID --focus handle_request
    """
    with connect() as connection:
        record = connection.find(id)
        if no_wait and record["status"] not in FINAL_STATUSES:
            if as_json:
                terminal.print_json(record)
            else:
                terminal.say(record["status"])
            return
        delivery = Delivery(view=arguments.view(focus, thread, fold_idle, label), as_json=as_json)
        delivery.deliver(connection, follow(connection, record, ours=False))


def get(
    id: arguments.Id,
    format: Annotated[
        str | None,
        typer.Option(
            "--format",
            "-f",
            metavar="F",
            help="summary, text, markdown, speedscope, collapsed, pprof, svg, html or memray.",
        ),
    ] = None,
    output: Annotated[
        list[str] | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: stdout. A batch takes a folder too."),
    ] = None,
    focus: arguments.Focus = None,
    thread: arguments.Thread = None,
    label: arguments.Labels = None,
    fold_idle: arguments.FoldIdle = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Write a capture's result in a format, by default the one that the file's extension stands for.

    Examples:
      fleetprof get ID -o cpu.html
      fleetprof get ID --format markdown
    """
    view = arguments.view(focus, thread, fold_idle, label)
    delivery = Delivery(output or [], format or (None if output else "summary"), view, as_json)
    with connect() as connection:
        record = connection.find(id)
        delivery.check(record["kind"], batch="counts" in record)
        delivery.deliver(connection, follow(connection, record, ours=False), show=as_json)
