"""`fleetprof show` and `get`."""

from typing import Annotated

import typer

from fleetprof.cli.capture.progress import follow
from fleetprof.cli.connection import connect, record_json
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.results import ResultOutput
from fleetprof.client.jobs import Batch


def show(
    id: arguments.Id,
    focus: arguments.Focus = None,
    thread: arguments.Thread = None,
    process: arguments.Process = None,
    between: arguments.Between = None,
    label: arguments.Labels = None,
    fold_idle: arguments.FoldIdle = False,
    lines: arguments.Lines = None,
    app: arguments.App = None,
    full: arguments.Full = False,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="If it isn't over, print its status instead.")
    ] = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Wait for a capture to end, and print its answer.

    Examples:
      fleetprof show ID --focus handle_request
      fleetprof show ID --lines serialize
      fleetprof show ID --between 40s-43s
    """
    client = connect()
    job = client.get(id)
    if no_wait and not job.record.is_final:
        terminal.print_json_or_text(record_json(job), job.status)
    else:
        view = arguments.view(
            focus, thread, fold_idle, label, lines=lines, app=app, process=process, between=between
        )
        ResultOutput(view=view, as_json=as_json, full=full).write(follow(client, job))


def get(
    id: arguments.Id,
    format: arguments.Format = None,
    output: arguments.Outputs = None,
    focus: arguments.Focus = None,
    thread: arguments.Thread = None,
    process: arguments.Process = None,
    between: arguments.Between = None,
    label: arguments.Labels = None,
    fold_idle: arguments.FoldIdle = False,
    lines: arguments.Lines = None,
    app: arguments.App = None,
    full: arguments.Full = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Write a capture's result to stdout or a file. Without --format, the file's extension picks the format.

    Examples:
      fleetprof get ID -o cpu.html
      fleetprof get ID --format markdown
    """
    view = arguments.view(
        focus, thread, fold_idle, label, lines=lines, app=app, process=process, between=between
    )
    if not (format or output):
        format = "text" if full and not as_json else "summary"
    destination = ResultOutput(output or [], format, view, as_json, full)
    client = connect()
    job = client.get(id)
    destination.check(job.record.kind, batch=isinstance(job, Batch))
    destination.write(follow(client, job), show=as_json or full)
