"""`fleetprof`: its commands, and how a failure becomes a message and an exit status."""

import io
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fleetprof._version import __version__
from fleetprof.cli.output import terminal
from fleetprof.cli.signals import cleanup, raise_on_termination
from fleetprof.common.errors import AccessDenied, FleetprofError, ProfilingFailed, ServiceUnavailable
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import KINDS

# Each command's panel in --help, and its function or group as `module:name` under `commands`.
_COMMANDS = {
    "demo": ("Start", "demo:demo"),
    "up": ("Start", "up:up"),
    "exec": ("Start", "execute:execute"),
    **dict.fromkeys(KINDS, ("Capture", "capture:command_for")),
    "top": ("Capture", "top:top"),
    "list": ("Results", "history:history"),
    "show": ("Results", "results:show"),
    "get": ("Results", "results:get"),
    "open": ("Results", "open:open_page"),
    "diff": ("Results", "diff:diff"),
    "cancel": ("Results", "manage:cancel"),
    "delete": ("Results", "manage:delete"),
    "pin": ("Results", "manage:pin"),
    "nodes": ("Fleet", "nodes:nodes"),
    "ps": ("Fleet", "ps:ps"),
    "doctor": ("Fleet", "doctor:doctor"),
    "health": ("Service", "admin.health:health"),
    "workers": ("Service", "admin.workers:workers"),
    "captures": ("Administration", "admin.captures:captures"),
    "audit": ("Administration", "admin.tokens:audit"),
    "rules": ("Administration", "admin.rules:app"),
    "recorders": ("Administration", "admin.recorders:app"),
    "destinations": ("Administration", "admin.destinations:app"),
    "tokens": ("Administration", "admin.tokens:app"),
}
_NO_RESULT = (ErrorCode.NO_RESULT, ErrorCode.NOT_READY, ErrorCode.RESULT_EVICTED)


class _LazyCommands(Mapping[str, Any]):
    """Imports and builds a command only when it is looked up, which keeps the start-up short."""

    def __getitem__(self, name: str) -> Any:
        panel, place = _COMMANDS[name]
        module, _, attribute = place.partition(":")
        found = getattr(import_module(f"fleetprof.cli.commands.{module}"), attribute)
        parent = typer.Typer(rich_markup_mode="rich")
        if isinstance(found, typer.Typer):
            parent.add_typer(found, name=name, rich_help_panel=panel)
        else:
            # In `fleetprof cpu python -m app`, the flags after `python` belong to that program.
            settings = {"allow_interspersed_args": name not in (*KINDS, "exec")}
            function = found(name) if name in KINDS else found
            parent.command(name, rich_help_panel=panel, context_settings=settings)(function)
        return typer.main.get_group(parent).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


class _Group(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _LazyCommands()
        super().__init__(**settings)


app = typer.Typer(
    cls=_Group,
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
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """On-demand profiling for fleets of Python processes.

    Examples:
      fleetprof cpu -- python my.py       profile a command
      fleetprof cpu --pid 4242            profile a running process
      fleetprof cpu --pod deploy/web      or every process of a workload
      fleetprof stacks --slurm 81234      find the stuck rank of a job

    Commands use FLEETPROF_URL and FLEETPROF_TOKEN, or else the service that `fleetprof up` runs.
    With neither, they read processes themselves.

    Exit status:
      0 done
      1 a capture failed, or a diff is inconclusive
      2 wrong usage or input
      3 the service can't be reached, or refused the token
      4 a regression
    """


def run() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A target's names may hold characters that this locale lacks.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    raise_on_termination()
    try:
        with cleanup:
            app(prog_name="fleetprof")
    except FleetprofError as error:
        if terminal.JsonMode.enabled:
            terminal.print_json(vars(error.problem))
        terminal.print_error(error.code, error.detail, error.remedy)
        raise SystemExit(_exit_status(error)) from None
    finally:
        terminal.restore_cursor()


def _exit_status(error: FleetprofError) -> int:
    if isinstance(error, AccessDenied | ServiceUnavailable):
        return 3
    return 1 if isinstance(error, ProfilingFailed) or error.code in _NO_RESULT else 2
