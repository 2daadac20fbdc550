"""The capture commands, one for each kind: `fleetprof cpu`, `stacks` and so on."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

from fleetprof.cli.capture.workflow import CaptureWorkflow
from fleetprof.cli.inputs import arguments
from fleetprof.cli.inputs.target_flags import TargetFlags
from fleetprof.cli.output.results import ResultOutput
from fleetprof.cli.reach.flags import ReachFlags
from fleetprof.client.errors import invalid_request
from fleetprof.model.kinds import CENSUS_KINDS, DUMP_KINDS, KINDS, SAMPLED_KINDS, UNTIMED_KINDS
from fleetprof.model.options import MAX_REPEAT, OPTIONS, Switches

# The flags that only some kinds have.
_KINDS_OF_FLAG = {
    **{name: option.kinds for name, option in OPTIONS.items()},
    "between": SAMPLED_KINDS,
    # Only `show` and `get` narrow by these. A capture's own --label selects its targets.
    **dict.fromkeys(("process", "label"), ()),
    "request": (*SAMPLED_KINDS, *DUMP_KINDS),
    "fold_idle": ("wall", *DUMP_KINDS),
    "lines": tuple(kind for kind in KINDS if kind not in UNTIMED_KINDS),
    "thread": tuple(kind for kind in KINDS if kind not in CENSUS_KINDS),
}
# For --help. A kind need not be listed.
_EXAMPLES = {
    "cpu": (
        "--pid 4242 -d 10s -o cpu.html",
        "--match gunicorn --label env=prod",
        "--pod deploy/web",
        "--pid 4242 --last 5m",
        "--targets hosts.csv -o results/",
        "-- python train.py",
    ),
    "wall": ("--pid 4242 --node web-1 --fold-idle", "--match uvicorn --tasks"),
    "gil": ("--pid 4242 -d 30s",),
    "stacks": ("--pid 4242", "--match train.py --repeat 3", "--slurm 81234", "-d 60s -- python -m pytest"),
    "memory": ("--pid 4242 -d 30s --leaks",),
    "heap": ("--pid 4242", "--match gunicorn -o heap.html", "-d 60s -- python job.py"),
}
_DURATION_HELP = (
    "Default: 10s; for a command, the longest allowed. For a command's stacks or heap, the delay."
)
_WHEN_HELP = "Like 14:05, 2026-03-01T14:05, or 10m for ten minutes ago."

_option = partial(typer.Option, rich_help_panel="Capture")
_past = partial(typer.Option, rich_help_panel="The past, from a recorder")


def _capture(
    kind: str,
    targets: TargetFlags,
    reach: ReachFlags,
    output: ResultOutput,
    duration: Annotated[str | None, _option("--duration", "-d", metavar="TIME", help=_DURATION_HELP)] = None,
    last: Annotated[str | None, _past(metavar="TIME", help=OPTIONS["last"].help)] = None,
    since: Annotated[str | None, _past(metavar="WHEN", help=f"{OPTIONS['since'].help} {_WHEN_HELP}")] = None,
    until: Annotated[
        str | None, _past(metavar="WHEN", help="Where --last or --since ends. Default: now.")
    ] = None,
    before: Annotated[str | None, _past(metavar="TIME", help=OPTIONS["before"].help)] = None,
    rate: Annotated[int | None, _option("--rate", "-r", metavar="HZ", help=OPTIONS["rate"].help)] = None,
    sampling: Annotated[str | None, _option(metavar="MODE", help=OPTIONS["sampling"].help)] = None,
    # Unlike the other switches it can be turned off, since it is on by default for a command.
    subprocesses: Annotated[
        bool | None,
        _option(
            "--subprocesses/--no-subprocesses", "-s", help=f"{OPTIONS['subprocesses'].help} On for a command."
        ),
    ] = None,
    repeat: Annotated[int, _option(min=1, max=MAX_REPEAT, metavar="N", help=OPTIONS["repeat"].help)] = 1,
    interval: Annotated[str, _option(metavar="TIME", help=OPTIONS["interval"].help)] = "1s",
    tag: Annotated[
        list[str] | None, _option("--tag", metavar="K=V", help="For `fleetprof list --tag`. Repeatable.")
    ] = None,
    keep_running: Annotated[
        bool, _option("--keep-running", help="Don't end a command that outlasts the capture.")
    ] = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Print the id, and exit at once.")] = False,
    require_all: Annotated[
        bool, typer.Option("--require-all", help="Exit with 1 if a batch is incomplete.")
    ] = False,
    **switches: bool,
) -> None:
    options: dict[str, Any] = {
        "duration": None if duration is None else arguments.seconds(duration, "--duration"),
        "rate": rate,
        "sampling": sampling,
        "subprocesses": subprocesses,
        "tags": arguments.mapping(tag, "--tag"),
        # Only what was given, since a suggested command repeats these as flags.
        **{name: True for name, is_on in switches.items() if is_on},
    }
    past = {
        "last": last and arguments.seconds(last, "--last"),
        "since": arguments.timestamp(since, "--since"),
        "until": arguments.timestamp(until, "--until"),
        "before": before and arguments.seconds(before, "--before"),
    }
    options |= {name: value for name, value in past.items() if value is not None}
    if targets.command and options.keys() & past.keys():
        detail = "A command that has yet to start has no past."
        raise invalid_request(detail, "Give --pid or --match, or leave out --last, --since and --before.")
    pause = arguments.seconds(interval, "--interval")
    if repeat > 1:
        options |= {"repeat": repeat, "interval": pause}
    CaptureWorkflow(kind, targets, reach, options, output, not no_wait, require_all, keep_running).run()


def command_for(kind: str) -> Callable[..., None]:
    """`_capture` for one kind, with only that kind's flags."""
    switches = {
        name: _option(f"--{name.replace('_', '-')}", help=OPTIONS[name].help)
        for name in Switches.model_fields
        if name != "subprocesses"
    }
    hidden = [name for name, kinds in _KINDS_OF_FLAG.items() if kind not in kinds]
    command = arguments.build_command(partial(_capture, kind), switches, hidden)
    spec = KINDS[kind]
    needs = f" An agent needs {spec.permission.flag}." if spec.permission else ""
    examples = [f"  fleetprof {kind} {flags}" for flags in _EXAMPLES.get(kind, ["--pid 4242"])]
    command.__doc__ = "\n".join([spec.purpose + needs, "", "Examples:", *examples])
    return command
