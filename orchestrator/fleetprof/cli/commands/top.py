"""`fleetprof top`."""

import itertools
import json
import time
from contextlib import nullcontext, suppress
from typing import Annotated

import typer
from rich.live import Live

from fleetprof.cli.backends import Backend, backend_for
from fleetprof.cli.inputs import arguments
from fleetprof.cli.inputs.target_flags import TargetFlags
from fleetprof.cli.output import terminal
from fleetprof.cli.output.top_view import top_view
from fleetprof.cli.reach.flags import ReachFlags
from fleetprof.client.errors import invalid_request
from fleetprof.client.plain import Json
from fleetprof.common.errors import FleetprofError, ProfilingFailed
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import SAMPLED_KINDS
from fleetprof.model.summary import Summary

# Each round's capture is deleted when it has been read. This bounds those of commands that were killed.
_RETENTION = {"group": "fleetprof top", "keep": 20}
# A selector's processes may be restarting.
_PASSING = (ErrorCode.NO_MATCH, ErrorCode.NO_SUCH_PROCESS)


def _top(
    targets: TargetFlags,
    reach: ReachFlags,
    kind: Annotated[
        str, typer.Option(metavar="KIND", help="cpu, or wall to include waiting, or gil.")
    ] = "cpu",
    interval: Annotated[str, typer.Option(metavar="TIME", help="The time that each view covers.")] = "2s",
    count: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after N views.")] = None,
    tasks: Annotated[bool, typer.Option("--tasks", help="Where asyncio tasks and greenlets wait.")] = False,
    subprocesses: Annotated[
        bool, typer.Option("--subprocesses", "-s", help="Include Python children.")
    ] = False,
    app: arguments.App = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each view's summary as a line.")] = False,
) -> None:
    """A live view of where the time goes, by request and by function. Ctrl-C ends it, and nothing is kept.

    Examples:
      fleetprof top --pid 4242
      fleetprof top --match gunicorn --kind wall
      fleetprof top --pod deploy/web
    """
    targets.check(is_remote=bool(reach.ways))
    if kind not in SAMPLED_KINDS:
        raise invalid_request(f"--kind must be one of {', '.join(SAMPLED_KINDS)}.")
    options = {"duration": arguments.seconds(interval, "--interval"), **targets.client_arguments()}
    options |= {"tasks": tasks, "subprocesses": subprocesses, "retention": _RETENTION}
    kind, packages = "wall" if tasks else kind, arguments.packages(app)
    client = backend_for(reach, targets.nodes, keeps=False)
    is_live = terminal.out.is_terminal and not as_json
    live = Live(console=terminal.out, auto_refresh=False, vertical_overflow="crop")
    with suppress(KeyboardInterrupt), live if is_live else nullcontext():
        for number in itertools.islice(itertools.count(), count):
            try:
                summary = _round(client, kind, options, packages, is_batch=targets.is_batch)
            except ProfilingFailed as error:
                if not (number and targets.is_batch and error.code in _PASSING):
                    raise
                terminal.note(error.detail, "yellow")
                time.sleep(options["duration"])
                continue
            if as_json:
                print(json.dumps(summary.model_dump(mode="json")), flush=True)
            elif is_live:
                live.update(top_view(summary, terminal.out.height - 1, terminal.out.width), refresh=True)
            else:
                terminal.out.print(top_view(summary, 24, 110), end="\n\n")
                if terminal.out.quiet:
                    return


def _round(client: Backend, kind: str, options: Json, app: list[str], *, is_batch: bool) -> Summary:
    job = client.start(kind, options, is_batch=is_batch)
    try:
        while not job.record.is_final:
            job.poll(1.0)
        return job.summary(app=app)
    finally:
        if job.is_kept:
            with suppress(FleetprofError):
                job.delete()


top = arguments.build_command(_top, hidden=("command", "dry_run"))
