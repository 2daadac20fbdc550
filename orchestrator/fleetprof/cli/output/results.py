"""Printing and saving a final record's answer."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import typer
from rich.text import Text

from fleetprof.cli.connection import Connection
from fleetprof.cli.inputs.arguments import wrong
from fleetprof.cli.output import terminal
from fleetprof.cli.output.folder import save_folder
from fleetprof.client import flows
from fleetprof.client.flows import Json
from fleetprof.client.session import write_file
from fleetprof.common.errors import ProfilingFailed
from fleetprof.common.text import printable, shorten
from fleetprof.formats.text import summary_text
from fleetprof.model.codes import WarningCode
from fleetprof.model.formats import FORMATS, format_for_path
from fleetprof.model.summary import Summary

# The text format is the one layout. These only colour its lines.
_STYLES = [
    (re.compile(r"Findings$|Top functions|Process \d|Outliers|Groups"), "bold"),
    (re.compile(r"Warnings$|Missing"), "bold yellow"),
    (re.compile(r" +[\d.]+% +[\d.]+% +[\d.,]+ \w+  \* "), "bold cyan"),
    (re.compile(r"Id: | +self +total | +called from "), "dim"),
]


@dataclass
class Delivery:
    """What to do with a result. It is checked before the capture, so that a typo doesn't cost one."""

    outputs: list[str] = field(default_factory=list)
    format: str | None = None
    view: Json = field(default_factory=dict)
    as_json: bool = False
    of_command: bool = False

    def check(self, kind: str, *, batch: bool) -> None:
        if self.format and self.format not in FORMATS:
            raise wrong(
                f"--format: there is no format {shorten(self.format, 40)!r}.",
                f"Use one of: {', '.join(FORMATS)}.",
            )
        if self.as_json and self.to_stdout and self.format not in (None, "summary"):
            raise wrong("--json and --format would both write to stdout.", "Give -o FILE for the format.")
        if self.to_stdout and self.format and FORMATS[self.format].is_binary and terminal.out.is_terminal:
            raise wrong(f"Format {self.format} is binary, and stdout is a terminal.", "Give -o FILE.")
        formats = [self.format or ""]
        for output in self.outputs:
            if batch and _is_folder(output):
                _check_writable(Path(output), folder=True)
                formats[0] = "" if formats[0].startswith("memray") and kind == "memory" else formats[0]
            elif output != "-":
                _check_writable(Path(output), folder=False)
                formats.append(self.format or format_for_path(output))
        if any(format.startswith("memray") for format in formats) and (kind != "memory" or batch):
            raise wrong(
                "Only the memory profile of one process has memray's formats.",
                "Choose another, such as html.",
            )

    @property
    def to_stdout(self) -> bool:
        return "-" in self.outputs or bool(self.format and not self.outputs)

    def deliver(self, connection: Connection, record: Json, *, show: bool = True) -> None:
        require_result(record, self.as_json)
        if self.to_stdout:
            format = self.format or ("summary" if self.as_json else "text")
            terminal.write_bytes(connection.result(record, format, self.view))
        elif self.as_json and show:
            terminal.print_json(json.loads(connection.result(record, "summary", self.view)))
        elif show:
            summary = flows.parse(Summary, json.loads(connection.result(record, "summary", self.view)))
            if self.of_command:
                _take_exit_for_granted(summary)
            # A private service's ids lead nowhere once this command has ended.
            print_text(
                summary_text(summary, "" if connection.private else flows.id_of(record), answer_first=True)
            )
        for output in self.outputs:
            if "counts" in record and _is_folder(output):
                save_folder(connection, record, Path(output), self.format, self.view)
            elif output != "-":
                write_file(
                    output, connection.result(record, self.format or format_for_path(output), self.view)
                )
                terminal.note(f"Saved {output}")


def _take_exit_for_granted(summary: Summary) -> None:
    """A command that ran to its end has been profiled whole."""
    others = [warning for warning in summary.warnings if warning.code != WarningCode.TARGET_EXITED]
    if others != summary.warnings:
        summary.warnings, summary.quality.partial = others, False


def require_result(record: Json, as_json: bool) -> None:
    try:
        flows.raise_for_failure(record)
    except ProfilingFailed as error:
        if as_json:
            terminal.print_json(record)
        terminal.complain(error.code, error.detail, error.remedy)
        raise typer.Exit(1) from None


def print_text(text: str) -> None:
    page = Text()
    for number, line in enumerate(text.split("\n")):
        style = next((style for pattern, style in _STYLES if pattern.match(line)), "" if number else "bold")
        page.append(printable(line) + "\n", style)
    page.rstrip()
    terminal.out.print(page)


def _is_folder(output: str) -> bool:
    return output != "-" and (output.endswith("/") or os.path.isdir(output) or not Path(output).suffix)


def _check_writable(path: Path, *, folder: bool) -> None:
    if folder:
        nearest = next(place for place in (path, *path.absolute().parents) if os.path.exists(place))
        trouble = "" if nearest.is_dir() else f"{nearest} is not a folder"
    else:
        nearest = path if os.path.exists(path) else path.parent
        trouble = (
            "it is a folder"
            if os.path.isdir(path)
            else ""
            if os.path.isdir(path.parent)
            else "its folder doesn't exist"
        )
    if trouble or not os.access(nearest, os.W_OK):
        raise wrong(f"{path} can't be written: {trouble or 'permission denied'}.", "Give another -o.")
