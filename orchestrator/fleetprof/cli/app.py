"""`fleetprof`: its commands, and how a failure becomes a message and an exit status."""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from fleetprof._version import __version__
from fleetprof.cli.commands import (
    capture,
    demo,
    diff,
    doctor,
    execute,
    history,
    manage,
    nodes,
    ps,
    results,
    up,
)
from fleetprof.cli.commands.admin import captures, health, rules, tokens, workers
from fleetprof.cli.commands.open import open_page
from fleetprof.cli.inputs.arguments import Output
from fleetprof.cli.output import terminal
from fleetprof.cli.signals import raise_on_termination
from fleetprof.common.errors import AccessDenied, FleetprofError, ProfilingFailed, ServiceUnavailable
from fleetprof.model.codes import ErrorCode

_COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Start": {"demo": demo.demo, "up": up.up, "exec": execute.execute},
    "Capture": {kind: capture.command_for(kind) for kind in capture.HELP},
    "Results": {
        "list": history.history,
        "show": results.show,
        "get": results.get,
        "open": open_page,
        "diff": diff.diff,
        "cancel": manage.cancel,
        "delete": manage.delete,
        "pin": manage.pin,
    },
    "Fleet": {"nodes": nodes.nodes, "ps": ps.ps, "doctor": doctor.doctor},
    "Service": {"health": health.health, "workers": workers.workers},
    "Administration": {"captures": captures.captures, "audit": tokens.audit},
}
_GROUPS = {"rules": rules.app, "tokens": tokens.app}
_NO_RESULT = (ErrorCode.NO_RESULT, ErrorCode.NOT_READY, ErrorCode.RESULT_EVICTED)

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _fleetprof(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print it.")
    ] = False,
) -> None:
    """On-demand profiling for fleets of Python processes.

    Examples:
      fleetprof cpu -- python my.py       profile a command
      fleetprof cpu --pid 4242            profile a running process
      fleetprof stacks --match train.py   find the stuck one among many

    The service is at FLEETPROF_URL, with FLEETPROF_TOKEN, or else it is the one that `fleetprof up` runs.

    Exit status:
      0 done
      1 a capture failed, or a diff is inconclusive
      2 wrong usage or input
      3 the service can't be reached, or refused the token
      4 a regression
    """


for _panel, _commands in _COMMANDS.items():
    for _name, _command in _commands.items():
        # Flags after a command's first word are that command's own.
        _settings = {"allow_interspersed_args": _panel != "Capture" and _name != "exec"}
        app.command(_name, rich_help_panel=_panel, context_settings=_settings)(_command)
for _name, _group in _GROUPS.items():
    app.add_typer(_group, name=_name, rich_help_panel="Administration")


def run() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A target's names may hold characters that this locale lacks.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    raise_on_termination()
    try:
        app(prog_name="fleetprof")
    except FleetprofError as error:
        if Output.as_json:
            terminal.print_json(error.problem.model_dump())
        terminal.complain(error.code, error.detail, error.remedy)
        raise SystemExit(_exit_status(error)) from None
    finally:
        terminal.restore_cursor()


def _exit_status(error: FleetprofError) -> int:
    if isinstance(error, AccessDenied | ServiceUnavailable):
        return 3
    return 1 if isinstance(error, ProfilingFailed) or error.code in _NO_RESULT else 2
