"""Arguments that several commands take, and how their text is read."""

import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any
from urllib.parse import quote

import typer

from fleetprof.common.amounts import parse_seconds
from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode


class Output:
    """Whether this run was asked for JSON, which a failure is then printed as too."""

    as_json = False


def _remember_json(asked: bool) -> bool:
    Output.as_json = asked
    return asked


AsJson = Annotated[bool, typer.Option("--json", help="Print the API's JSON alone.", callback=_remember_json)]
Id = Annotated[str, typer.Argument(metavar="ID", help="A profile's or a batch's.", show_default=False)]
Fields = Annotated[str | None, typer.Option(metavar="A,B", help="Show only these fields.")]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", "-l", metavar="K=V", help="Only those with this label. Repeatable."),
]
Nodes = Annotated[
    list[str] | None, typer.Option("--node", "-n", metavar="GLOB", help="Only these nodes. Repeatable.")
]
Focus = Annotated[
    str | None, typer.Option(metavar="FUNCTION", help="Show only stacks through this function.")
]
Thread = Annotated[
    str | None, typer.Option(metavar="NAME", help="Show only the thread with this name or id.")
]
FoldIdle = Annotated[bool, typer.Option("--fold-idle", help="Leave out threads that only waited for work.")]


def wrong(detail: str, remedy: str = "") -> RequestRefused:
    return RequestRefused(ErrorCode.INVALID_REQUEST, detail, remedy)


def seconds(text: str, flag: str) -> float:
    try:
        return parse_seconds(text)
    except ValueError:
        detail = f"{flag}: {shorten(text, 40)!r} is not a duration."
        raise wrong(detail, "Write it like 10s, 500ms or 2m.") from None


def moment(text: str | None, flag: str) -> str | None:
    """A time, local unless it says otherwise, or a duration that stands for so long ago."""
    if text is None:
        return None
    try:
        if "-" in text:
            return datetime.fromisoformat(text).astimezone(UTC).isoformat()
        return (datetime.now(UTC) - timedelta(seconds=seconds(text, flag))).isoformat()
    except (ValueError, OverflowError, RequestRefused):
        remedy = "Write it like 2026-03-01T14:00, or like 2h for two hours ago."
        raise wrong(f"{flag}: {shorten(text, 40)!r} is not a time.", remedy) from None


def mapping(pairs: Sequence[str] | None, flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise wrong(f"{flag}: {shorten(pair, 60)!r} is not KEY=VALUE.", f"Write it like {flag} env=prod.")
        if found.setdefault(key, value) != value:
            raise wrong(f"{flag}: {shorten(key, 60)} is given two values.", "Give each key once.")
    return found


def view(
    focus: str | None, thread: str | None, fold_idle: bool, labels: list[str] | None = None
) -> dict[str, Any]:
    """The query that narrows a result."""
    return {"focus": focus, "thread": thread, "fold_idle": fold_idle or None, "label": labels}


def read_input(name: str, limit: int) -> bytes:
    """A file's content, or stdin's for `-`. One byte past the limit is read, for the parser to refuse."""
    try:
        if name == "-":
            return sys.stdin.buffer.read(limit + 1)
        with open(name, "rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise wrong(f"{name} can't be read: {error.strerror}.", "Check its name.") from error


def in_path(name: str) -> str:
    """A name as one segment of a URL's path, whatever it holds. httpx would resolve `..` before sending."""
    return quote(name, safe="", errors="replace").replace(".", "%2E")
