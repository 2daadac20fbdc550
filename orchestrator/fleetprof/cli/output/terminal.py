"""Printing. Data goes to stdout and messages go to stderr. No text is ever interpreted as markup."""

import json
import os
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, TypeAlias

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from fleetprof.common.text import printable, shorten

# A row of a table, by column heading. A heading that begins with `>` aligns its column to the right.
Row: TypeAlias = Mapping[str, object]


class JsonMode:
    """Whether `--json` was given. If so, an error is printed as JSON too."""

    enabled = False


class _Console(Console):
    hides_cursor = False

    def on_broken_pipe(self) -> None:
        """Rich would exit here. We continue silently, since after `| head` there may be a file to save."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())

    def show_cursor(self, show: bool = True) -> bool:
        self.hides_cursor = not show
        return super().show_cursor(show)


out = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_STATUS_STYLES = {
    "failed": "red",
    "silent": "red",
    "cancelled": "yellow",
    "stopped": "yellow",
    "warning": "yellow",
}


def restore_cursor() -> None:
    """A Ctrl-C while a progress bar starts or stops can leave the cursor hidden."""
    if err.hides_cursor:
        err.show_cursor()


def say(text: str, style: str = "") -> None:
    out.print(Text(printable(text), style))


def note(text: str, style: str = "dim") -> None:
    err.print(Text(printable(text), style))


def warn(warnings: Iterable[dict[str, Any]]) -> None:
    for warning in warnings:
        note(f"Warning: {warning['detail']}", "yellow")


def print_error(code: str, detail: str, remedy: str = "") -> None:
    err.print(Text.assemble((f"{printable(code)}: ", "bold red"), printable(detail)))
    if remedy:
        note(remedy, "")


def print_json(data: object) -> None:
    # As ASCII, so that no control character reaches a terminal.
    print(json.dumps(data, indent=2), flush=True)


def finish_if_json(data: object, exit_status: int = 0) -> None:
    """With `--json`, prints the data and ends the command."""
    if JsonMode.enabled:
        print_json(data)
        raise SystemExit(exit_status)


def print_json_or_text(data: object, text: str) -> None:
    if JsonMode.enabled:
        print_json(data)
    else:
        say(text)


def write_bytes(content: bytes) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def table(rows: Iterable[Row]) -> None:
    """Rows are never wrapped, so that ids stay whole for copying and grep."""
    if not (rows := list(rows)):
        return
    columns = list(rows[0])
    cells = [[column.lstrip(">") for column in columns]]
    cells += [["-" if cell in (None, "") else printable(str(cell)) for cell in row.values()] for row in rows]
    widths = [max(cell_len(row[index]) for row in cells) for index in range(len(columns) - 1)]
    room = max(out.width - sum(widths) - 2 * len(widths), 30) if out.is_terminal else sys.maxsize
    page = Text()
    for number, row in enumerate(cells):
        for column, cell, width in zip(columns, row, widths, strict=False):
            padding = " " * (width - cell_len(cell))
            style = "bold" if number == 0 else _STATUS_STYLES.get(cell, "")
            page.append(f"{padding}{cell}  " if column.startswith(">") else f"{cell}{padding}  ", style)
        page.append(shorten(row[-1], room) + "\n", "bold" if number == 0 else "")
    out.print(page, end="")


def ago(time: datetime | str | None) -> str:
    if not time:
        return ""
    then = datetime.fromisoformat(time) if isinstance(time, str) else time
    seconds = max((datetime.now(UTC) - then).total_seconds(), 0)
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit} ago"
    return f"{int(seconds)}s ago"


def format_pairs(pairs: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(pairs.items()))
