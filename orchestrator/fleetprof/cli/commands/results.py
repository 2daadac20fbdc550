"""`fleetprof show` and `get`."""

from typing import Annotated

import typer

from fleetprof.cli.backends import find_job, record_json
from fleetprof.cli.capture.progress import follow
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.results import ResultOutput


def _show(
    id: arguments.Id,
    output: ResultOutput,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="If it isn't over, print its status instead.")
    ] = False,
) -> None:
    """Wait for a capture to end, and print its answer.

    Examples:
      fleetprof show ID --focus handle_request
      fleetprof show ID --lines serialize
      fleetprof show ID --between 40s-43s
    """
    job = find_job(id)
    if no_wait and not job.record.is_final:
        terminal.print_json_or_text(record_json(job), job.status)
    else:
        output.write(follow(job))


def _get(id: arguments.Id, output: ResultOutput) -> None:
    """Write a capture's result to stdout or a file. Without --format, the file's extension picks the format.

    Examples:
      fleetprof get ID -o cpu.html
      fleetprof get ID --format markdown
    """
    if not (output.format or output.paths):
        output.format = "text" if output.full and not output.as_json else "summary"
    job = find_job(id)
    output.check(job.record.kind, batch="counts" in record_json(job))
    output.write(follow(job), show=output.as_json or output.full)


show = arguments.build_command(_show, hidden=("paths", "format"))
get = arguments.build_command(_get)
