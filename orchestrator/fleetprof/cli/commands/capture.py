"""`fleetprof cpu`, `wall`, `gil`, `stacks` and `memory`."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from fleetprof.cli.capture.workflow import Order
from fleetprof.cli.inputs import arguments
from fleetprof.cli.inputs.target_flags import Who
from fleetprof.cli.output.results import Delivery

_SAMPLED = ("cpu", "wall", "gil")
# The flags that only some kinds have.
_KINDS_OF_FLAG = {
    "rate": _SAMPLED,
    "sampling": (*_SAMPLED, "stacks"),
    "subprocesses": (*_SAMPLED, "stacks"),
    "fold_idle": ("wall", "stacks"),
    "show_locals": ("stacks",),
    "repeat": ("stacks",),
    "interval": ("stacks",),
    "leaks": ("memory",),
    "trace_python_allocators": ("memory",),
}
HELP = {
    "cpu": (
        "Where running threads spend their time. For a process that is busy.",
        "--pid 4242 -d 10s -o cpu.html",
        "--match gunicorn --label env=prod",
        "--targets hosts.csv -o results/",
        "-- python train.py",
    ),
    "wall": (
        "Where all threads spend their time, waiting too. For a process that is slow but not busy.",
        "--pid 4242 --node web-1 --fold-idle",
    ),
    "gil": ("Where the holder of the GIL spends its time.", "--pid 4242 -d 30s"),
    "stacks": (
        "Every thread's stack, now. For a process that hangs.",
        "--pid 4242",
        "--match train.py --repeat 3",
        "-d 60s -- python -m pytest",
    ),
    "memory": (
        "What allocates memory, traced with memray. It injects code, so the agent needs --allow-memory.",
        "--pid 4242 -d 30s --leaks",
    ),
}


def _who(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Who", **settings)


def _how(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="How", **settings)


def _capture(
    kind: str,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND]", help="Run this, and profile it until it exits."),
    ] = None,
    pid: Annotated[list[int] | None, _who("--pid", "-p", metavar="P", help="A process. Repeatable.")] = None,
    node: Annotated[
        list[str] | None,
        _who("--node", "-n", metavar="N", help="The pid's node. Without --pid, a glob of nodes."),
    ] = None,
    match: Annotated[
        str | None, _who("--match", "-m", metavar="TEXT", help="All with this in their command line.")
    ] = None,
    label: Annotated[
        list[str] | None, _who("--label", "-l", metavar="K=GLOB", help="All with this label. Repeatable.")
    ] = None,
    targets: Annotated[
        str | None, _who(metavar="FILE", help="CSV, JSON or node:pid lines. `-` is stdin.")
    ] = None,
    sample: Annotated[
        int | None, _who(min=1, metavar="N", help="At most N of them, spread across nodes.")
    ] = None,
    dry_run: Annotated[bool, _who("--dry-run", help="Show who would be profiled.")] = False,
    duration: Annotated[
        str | None,
        _how(
            "--duration",
            "-d",
            metavar="TIME",
            help="Default: 10s; for a command, the longest allowed. "
            "The stacks of a command are taken after this long, and others at once.",
        ),
    ] = None,
    rate: Annotated[
        int | None, _how("--rate", "-r", metavar="HZ", help="Default: what the target can bear.")
    ] = None,
    sampling: Annotated[
        str | None, _how(metavar="MODE", help="auto (the default), pausing or nonpausing.")
    ] = None,
    native: Annotated[bool, _how("--native", help="Include C, C++ and Rust frames.")] = False,
    subprocesses: Annotated[
        bool | None,
        _how("--subprocesses/--no-subprocesses", "-s", help="Include Python children. On for a command."),
    ] = None,
    show_locals: Annotated[
        bool, _how("--locals", help="Include local variables, if the agent allows it.")
    ] = False,
    repeat: Annotated[
        int, _how(min=1, max=100, metavar="N", help="Dump N times, and say who hasn't moved.")
    ] = 1,
    interval: Annotated[str, _how(metavar="TIME", help="Between repeated dumps.")] = "1s",
    leaks: Annotated[
        bool, _how("--leaks", help="What was allocated and not freed, instead of the peak.")
    ] = False,
    trace_python_allocators: Annotated[
        bool, _how("--trace-python-allocators", help="Trace small objects too. It slows the target more.")
    ] = False,
    tag: Annotated[
        list[str] | None, _how("--tag", metavar="K=V", help="To find it by later. Repeatable.")
    ] = None,
    keep_running: Annotated[
        bool, _how("--keep-running", help="Don't end a command that outlasts the capture.")
    ] = False,
    output: Annotated[
        list[str] | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Save it. The extension picks the format. A batch takes a folder too.",
        ),
    ] = None,
    format: Annotated[
        str | None, typer.Option("--format", "-f", metavar="F", help="For -o, or else for stdout.")
    ] = None,
    focus: arguments.Focus = None,
    thread: arguments.Thread = None,
    fold_idle: arguments.FoldIdle = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Print the id, and leave.")] = False,
    require_all: Annotated[
        bool, typer.Option("--require-all", help="Exit with 1 if a batch lacks any member.")
    ] = False,
    as_json: arguments.AsJson = False,
) -> None:
    options = {
        "duration": None if duration is None else arguments.seconds(duration, "--duration"),
        "rate": rate,
        "sampling": sampling,
        "native": native,
        "subprocesses": subprocesses,
        "locals": show_locals,
        "leaks": leaks,
        "trace_python_allocators": trace_python_allocators,
        "tags": arguments.mapping(tag, "--tag"),
    }
    Order(
        kind,
        Who(pid or [], node or [], match, label or [], targets, command or [], sample, dry_run),
        options,
        Delivery(output or [], format, arguments.view(focus, thread, fold_idle), as_json),
        wait=not no_wait,
        require_all=require_all,
        keep_running=keep_running,
        repeat=repeat,
        interval=arguments.seconds(interval, "--interval"),
    ).run()


def command_for(kind: str) -> Callable[..., None]:
    """`_capture` for one kind, showing only that kind's flags."""

    def command(**given: Any) -> None:
        _capture(kind, **given)

    signature = inspect.signature(_capture)
    kept = [
        p
        for name, p in signature.parameters.items()
        if name != "kind" and kind in _KINDS_OF_FLAG.get(name, kind)
    ]
    command.__signature__ = signature.replace(parameters=kept)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in kept}
    summary, *examples = HELP[kind]
    command.__doc__ = "\n".join(
        [summary, "", "Examples:", *(f"  fleetprof {kind} {flags}" for flags in examples)]
    )
    return command
