"""Arguments that several commands take, and how their text is read."""

import sys
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import is_dataclass
from datetime import UTC, datetime, time, timedelta
from inspect import Parameter, Signature, signature
from typing import Annotated, Any
from urllib.parse import quote

import typer

from fleetprof.cli.output.terminal import JsonMode
from fleetprof.client.errors import invalid_request
from fleetprof.common.amounts import parse_seconds
from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import shorten


def _remember_json(asked: bool) -> bool:
    """The flag may come before a subcommand or after it, as in `rules --json show NAME`."""
    JsonMode.enabled |= asked
    return JsonMode.enabled


AsJson = Annotated[bool, typer.Option("--json", help="Print only the API's JSON.", callback=_remember_json)]
Id = Annotated[str, typer.Argument(metavar="ID", help="The id of a profile or a batch, or its start.")]
Fields = Annotated[str | None, typer.Option(metavar="A,B", help="Show only these fields.")]
Limit = Annotated[int | None, typer.Option(min=1, help="Show at most this many.")]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", "-l", metavar="K=V", help="Only those with this label. Repeatable."),
]
Nodes = Annotated[
    list[str] | None, typer.Option("--node", "-n", metavar="GLOB", help="Only these nodes. Repeatable.")
]
Match = Annotated[
    str | None,
    typer.Option("--match", "-m", metavar="TEXT", help="Only processes with this in their command line."),
]
PartStatus = Annotated[str | None, typer.Option(help="online, silent or stopped.")]
Full = Annotated[bool, typer.Option("--full", help="Print everything, not only what fits a screen.")]
App = Annotated[
    list[str] | None,
    typer.Option("--app", metavar="PACKAGE", help="An installed package that is your own code. Repeatable."),
]


def build_command(
    function: Callable[..., None], switches: Mapping[str, Any] = {}, hidden: Container[str] = ()
) -> Callable[..., None]:
    """Wraps `function` in the signature that Typer reads its flags from.

    A parameter whose type is a dataclass stands for a group of flags, one for each field. The `switches` are
    Typer options by name. Each adds a boolean flag, which is passed in the function's `**kwargs`. The
    `hidden` parameters and fields get no flag.
    """
    parameters: list[Parameter] = []
    groups: dict[str, Any] = {}
    for parameter in signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            parameters += signature(groups[parameter.name]).parameters.values()
        elif parameter.kind != Parameter.VAR_KEYWORD:
            parameters.append(parameter)
    for name, option in switches.items():
        parameters.append(
            Parameter(name, Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[bool, option])
        )

    def command(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{key: given.pop(key) for key in group.__annotations__ if key in given})
        function(**given)

    shown = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in parameters if each.name not in hidden]
    command.__signature__ = Signature(shown)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    command.__doc__ = function.__doc__
    return command


def seconds(text: str, flag: str) -> float:
    try:
        return parse_seconds(text)
    except ValueError:
        detail = f"{flag}: {shorten(text, 40)!r} is not a duration."
        raise invalid_request(detail, "Write it like 10s, 500ms or 2m.") from None


def timestamp(text: str | None, flag: str) -> str | None:
    """Reads a time, local unless it has an offset, or a duration, which means that long ago.

    A time of day means the last such time.
    """
    if text is None:
        return None
    try:
        if ":" in text[:3]:
            now = datetime.now().astimezone()
            clock = time.fromisoformat(text.zfill(len(text) + (text.index(":") == 1)))
            today = datetime.combine(now.astimezone(clock.tzinfo).date(), clock).astimezone(UTC)
            return (today if today <= now else today - timedelta(days=1)).isoformat()
        if "-" in text:
            return datetime.fromisoformat(text).astimezone(UTC).isoformat()
        return (datetime.now(UTC) - timedelta(seconds=seconds(text, flag))).isoformat()
    except (ValueError, OverflowError, RequestRefused):
        remedy = "Write it like 14:00 or 2026-03-01T14:00, or like 2h for two hours ago."
        raise invalid_request(f"{flag}: {shorten(text, 40)!r} is not a time.", remedy) from None


def mapping(pairs: Sequence[str] | None, flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise invalid_request(
                f"{flag}: {shorten(pair, 60)!r} is not KEY=VALUE.", f"Write it like {flag} env=prod."
            )
        if found.setdefault(key, value) != value:
            raise invalid_request(f"{flag}: {shorten(key, 60)} is given two values.", "Give each key once.")
    return found


def packages(names: Sequence[str] | None) -> list[str]:
    """Checked here too, so that a typo doesn't waste a capture."""
    for name in names or []:
        if not all(map(str.isidentifier, name.split("."))):
            detail = f"--app: {shorten(name, 60)!r} is not a package's name."
            raise invalid_request(detail, "Write it as in an `import` statement, like my_shop.")
    return list(names or [])


def read_input(name: str, limit: int) -> bytes:
    """Reads a file, or stdin for `-`. It reads one byte past the limit, so that the parser can refuse it."""
    try:
        if name == "-":
            return sys.stdin.buffer.read(limit + 1)
        with open(name, "rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise invalid_request(f"{name} can't be read: {error.strerror}.", "Check its name.") from error


def path_segment(name: str) -> str:
    """Escapes a name for a URL's path. Dots are escaped too, since httpx would resolve `..`."""
    return quote(name, safe="", errors="replace").replace(".", "%2E")
