"""`fleetprof diff`."""

import json
from typing import Annotated

import typer

from fleetprof.cli.capture.progress import follow
from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.results import print_text, require_result
from fleetprof.client import flows
from fleetprof.client.session import write_file
from fleetprof.model.formats import FORMATS, format_for_path

_EXTENSIONS = ", ".join(format.extension for format in FORMATS.values() if format.diff)
_EXIT_STATUS = {"pass": 0, "regressed": 4}


def diff(
    base: Annotated[str, typer.Argument(help="The id of a profile or a batch.")],
    new: Annotated[str, typer.Argument(help="The id of another of the same kind.")],
    max_regression: Annotated[
        float, typer.Option(metavar="POINTS", help="How much a function may grow, in percent of the total.")
    ] = 5,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help=f"Save it as {_EXTENSIONS}.")
    ] = None,
    format: Annotated[
        str | None, typer.Option("--format", "-f", metavar="F", help="For -o, or else for stdout.")
    ] = None,
    app: arguments.App = None,
    full: arguments.Full = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Compare two captures. Exits with 0 for pass, 4 for regressed and 1 for inconclusive.

    Example:
      fleetprof diff BASE NEW --max-regression 3 -o diff.html
    """
    if output == "-":
        output, format = None, format or "text"
    if output and not format:
        format = "summary" if output.lower().endswith(".json") else format_for_path(output)
    client = connect()
    jobs = [follow(client, client.get(id)) for id in (base, new)]
    for job in jobs:
        require_result(job)
    query = {
        "base": jobs[0].id,
        "new": jobs[1].id,
        "max_regression": max_regression,
        "app": arguments.packages(app),
    }

    def rendered(format: str) -> bytes:
        return client.call("GET", "/diff", {**query, "format": format}, extra_seconds=flows.RENDER_SECONDS)

    changes = json.loads(rendered("summary"))
    if as_json:
        terminal.print_json(changes)
    elif format and not output:
        terminal.write_bytes(rendered(format))
    else:
        print_text(rendered("text" if full else "brief").decode(errors="replace"))
    if output and format:
        write_file(output, rendered(format))
        terminal.note(f"Saved {output}")
    raise typer.Exit(_EXIT_STATUS.get(changes["verdict"], 1))
