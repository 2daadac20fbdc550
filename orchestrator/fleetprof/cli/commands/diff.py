"""`fleetprof diff`."""

import json
from functools import partial
from typing import Annotated

import typer

from fleetprof.cli.backends import AnyJob, find_job
from fleetprof.cli.capture.progress import follow
from fleetprof.cli.connection import connect
from fleetprof.cli.direct.job import DirectJob
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.results import print_text, require_result
from fleetprof.client import flows
from fleetprof.client.errors import invalid_request
from fleetprof.client.saving import write_file
from fleetprof.formats.catalog import DIFF_RENDERERS
from fleetprof.model.formats import FORMATS, format_for_path
from fleetprof.rendering.compare import compare
from fleetprof.rendering.render import check_format

_EXTENSIONS = ", ".join(format.extension for format in FORMATS.values() if format.diff)
_EXIT_STATUS = {"pass": 0, "regressed": 4}


def diff(
    base: Annotated[str, typer.Argument(help="The id of a profile or a batch.")],
    new: Annotated[str, typer.Argument(help="The id of another of the same kind.")],
    max_regression: Annotated[
        float,
        typer.Option(min=0, metavar="POINTS", help="How much a function may grow, in percent of the total."),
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
    jobs = [follow(find_job(id)) for id in (base, new)]
    for job in jobs:
        require_result(job)
    rendered = partial(_compare, jobs, max_regression, arguments.packages(app))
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


def _compare(jobs: list[AnyJob], max_regression: float, app: list[str], format: str) -> bytes:
    base, new = jobs
    if isinstance(base, DirectJob) and isinstance(new, DirectJob):
        check_format(format, DIFF_RENDERERS)
        return compare(base.id, new.id, max_regression, format, app, [base.source(), new.source()])
    if isinstance(base, DirectJob) or isinstance(new, DirectJob):
        detail = "One of these is kept here, and the other by the service."
        raise invalid_request(detail, "Take both in the same way. --direct takes one without the service.")
    query = {"base": base.id, "new": new.id, "max_regression": max_regression, "app": app, "format": format}
    return connect().call("GET", "/diff", query, extra_seconds=flows.RENDER_SECONDS)
