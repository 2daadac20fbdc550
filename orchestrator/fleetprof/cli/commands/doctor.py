"""`fleetprof doctor`."""

from typing import Annotated

import typer
from rich.text import Text

from fleetprof.cli.backends import backend_for
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.reach.flags import ReachFlags
from fleetprof.common.text import printable

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}


def _doctor(
    reach: ReachFlags,
    node: Annotated[str | None, typer.Option("--node", "-n", help="Not needed if there is only one.")] = None,
    pid: Annotated[int | None, typer.Option("--pid", "-p", help="Check this process too.")] = None,
    as_json: arguments.AsJson = False,
) -> None:
    """Run the checks that come before a capture, on the node, without profiling. Exits with 1 if one fails.

    Examples:
      fleetprof doctor --node web-1 --pid 4242
      fleetprof doctor --ssh web-1 --pid 4242
    """
    diagnosis = backend_for(reach, [node] if node else None).diagnose(node, pid)
    exit_status = 0 if diagnosis["ok"] else 1
    terminal.finish_if_json(diagnosis, exit_status)
    terminal.say(f"Node {diagnosis['node_id']}" + (f", pid {pid}" if pid else ""), "bold")
    width = max(len(check["name"]) for check in diagnosis["checks"])
    for check in diagnosis["checks"]:
        detail = f"{check['code']}: {check['detail']}" if check["code"] else check["detail"]
        status = (f"{printable(check['status']):<9}", _STYLES.get(check["status"], ""))
        terminal.out.print(Text.assemble(status, printable(f"{check['name']:<{width}}  {detail}")))
        if check["remedy"]:
            terminal.say(" " * (width + 11) + check["remedy"])
    raise typer.Exit(exit_status)


doctor = arguments.build_command(_doctor)
