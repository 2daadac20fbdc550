"""Printing and saving the result of a capture."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer
from rich.text import Text

from fleetprof.cli.backends import AnyJob, record_json
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.rerun import Rerun
from fleetprof.client.errors import invalid_request
from fleetprof.client.options import View
from fleetprof.common.amounts import parse_stretch
from fleetprof.common.errors import ProfilingFailed
from fleetprof.common.text import printable, shorten
from fleetprof.model.codes import WarningCode
from fleetprof.model.formats import FORMATS, format_for_path
from fleetprof.model.kinds import KINDS
from fleetprof.model.next_step import NextStep

if TYPE_CHECKING:
    from fleetprof.model.summary import Summary

# The terminal shows the `brief` or the `text` format, and these patterns only colour its lines.
_STYLES = [
    (re.compile(r"Your (other )?code|Lines of |Top functions|Process \d|Where the ranks|Tasks at"), "bold"),
    (re.compile(r"Holders|Types$|Paths by |Other (top|holders|paths)"), "bold"),
    (re.compile(r"(Thread \d+|[\d,]+ (thread|task)s?) \([\w, ]*(root|odd)\)"), "bold red"),
    (re.compile(r"Warning: |No result from |Exited during "), "yellow"),
    (re.compile(r" *Next: "), "cyan"),
    (re.compile(r"Id: |Note: |Not shown: |Add --full| +… | +self +self |[\d,]+ idle thread"), "dim"),
    (re.compile(r"(stacks|\w+ profile|heap census) of "), "dim"),
]


@dataclass
class ResultOutput:
    """The flags that say what is shown of a result, where it goes, and in what format."""

    # Files, folders, or `-` for stdout.
    paths: Annotated[
        list[str] | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save to this file, or a batch to a folder."),
    ] = None
    format: Annotated[
        str | None,
        typer.Option(
            "--format", "-f", metavar="F", help=f"For -o, or else for stdout: {', '.join(FORMATS)}."
        ),
    ] = None
    focus: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show only stacks through this function, or heap path.")
    ] = None
    request: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show only this route or job, like 'GET /orders/{id}'.")
    ] = None
    thread: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Show only the thread with this name or id. Repeatable."),
    ] = None
    process: Annotated[str | None, typer.Option(metavar="[NODE:]PID", help="Show only this process.")] = None
    between: Annotated[
        str | None, typer.Option(metavar="START-END", help="Show only this time, from the start: like 4s-6s.")
    ] = None
    label: arguments.Labels = None
    fold_idle: Annotated[
        bool, typer.Option("--fold-idle", help="Leave out threads that only waited for work.")
    ] = False
    lines: Annotated[
        str | None, typer.Option(metavar="FUNCTION", help="Show this function's value by line.")
    ] = None
    app: arguments.App = None
    full: arguments.Full = False
    as_json: arguments.AsJson = False

    def __post_init__(self) -> None:
        try:
            # Checked here too, so that a typo doesn't waste a capture.
            parse_stretch("-" if self.between is None else self.between)
        except ValueError as error:
            raise invalid_request(f"--between {error}.", "The start must be before the end.") from None
        labels: dict[str, str] = {}
        for pair in self.label or []:
            # If a key is repeated, its last value is used, as in the API.
            labels |= arguments.mapping([pair], "--label")
        names = ("focus", "request", "thread", "process", "between", "lines")
        view = {name: getattr(self, name) for name in names}
        view |= {"labels": labels, "fold_idle": self.fold_idle or None, "app": arguments.packages(self.app)}
        self._view = cast(View, view)

    @property
    def to_stdout(self) -> bool:
        return "-" in self.paths if self.paths else bool(self.format)

    @property
    def _files(self) -> list[str]:
        return [path for path in self.paths or [] if path != "-"]

    def check(self, kind: str, *, batch: bool) -> None:
        """Called before the capture, so that a typo doesn't waste one."""
        if self.format and self.format not in FORMATS:
            detail = f"--format: there is no format {shorten(self.format, 40)!r}."
            raise invalid_request(detail, f"Use one of: {', '.join(FORMATS)}.")
        if self.to_stdout and self.format:
            if self.as_json and self.format != "summary":
                raise invalid_request("--json and --format would both write to stdout.", "Give -o FILE.")
            if FORMATS[self.format].is_binary and terminal.out.is_terminal:
                detail = f"Format {self.format} is binary, and stdout is a terminal."
                raise invalid_request(detail, "Give -o FILE.")
            _check_format(self.format, kind, merged=batch)
        for path in self._files:
            folder = batch and _is_folder(path)
            _check_writable(Path(path), folder=folder)
            if self.format or not folder:
                _check_format(self.format or format_for_path(path), kind, merged=batch and not folder)

    def write(self, job: AnyJob, rerun: Rerun | None = None, *, show: bool = True) -> None:
        """Prints and saves the result of a job that has ended."""
        require_result(job)
        if self.to_stdout:
            format = self.format or ("summary" if self.as_json else "text")
            terminal.write_bytes(job.result(format, **self._view))
        elif self.as_json and show:
            terminal.print_json(json.loads(job.result(**self._view)))
        elif show:
            print_text(self._text(job.summary(**self._view), job.id if job.is_kept else "", rerun))
        for path in self._files:
            if "counts" in record_json(job) and _is_folder(path):
                from fleetprof.cli.output.folder import save_folder

                save_folder(job, Path(path), self.format, self._view)
            else:
                job.save(path, self.format, **self._view)
                terminal.note(f"Saved {path}")

    def _text(self, summary: "Summary", source_id: str, rerun: Rerun | None) -> str:
        from fleetprof.formats.brief import brief_text
        from fleetprof.formats.shared.layout import WIDTH
        from fleetprof.formats.text import summary_text

        def command(step: NextStep) -> str:
            return rerun.command(step, is_stored=bool(source_id)) if rerun else step.command

        if rerun and rerun.is_command:
            _drop_exit_warning(summary)
        if self.full:
            return summary_text(summary, source_id, command)
        width = max(terminal.out.width, WIDTH) if terminal.out.is_terminal else WIDTH
        return brief_text(summary, source_id, command, width)


def _check_format(name: str, kind: str, *, merged: bool) -> None:
    format = FORMATS[name]
    # A kind from a later version is left for the API to check.
    if (kind in KINDS and kind not in format.kinds) or (merged and format.attachment):
        needed = f"a {' or '.join(format.kinds)} profile{' of one process' if format.attachment else ''}"
        raise invalid_request(f"Format {name} exists only for {needed}.", "Choose another, such as html.")


def _drop_exit_warning(summary: "Summary") -> None:
    """A command is expected to exit, and its profile is then complete."""
    others = [warning for warning in summary.warnings if warning.code != WarningCode.TARGET_EXITED]
    if others != summary.warnings:
        summary.warnings, summary.quality.partial = others, False


def require_result(job: AnyJob) -> None:
    """Exits with 1 if the job has no result. With --json, it prints the record instead of the error."""
    try:
        job.wait()
    except ProfilingFailed as error:
        if terminal.JsonMode.enabled:
            terminal.print_json(record_json(job))
        terminal.print_error(error.code, error.detail, error.remedy)
        raise typer.Exit(1) from None


def print_text(text: str) -> None:
    page = Text()
    for number, line in enumerate(text.split("\n")):
        style = next((style for pattern, style in _STYLES if pattern.match(line)), "")
        page.append(printable(line) + "\n", style if number else "bold")
    page.rstrip()
    terminal.out.print(page)


def _is_folder(path: str) -> bool:
    return path.endswith("/") or os.path.isdir(path) or not Path(path).suffix


def _check_writable(path: Path, *, folder: bool) -> None:
    existing = next(place for place in (path, *path.absolute().parents) if os.path.exists(place))
    if folder and not existing.is_dir():
        reason = f"{existing} is not a folder"
    elif not folder and os.path.isdir(path):
        reason = "it is a folder"
    elif not folder and not os.path.isdir(path.parent):
        reason = "its folder doesn't exist"
    elif not os.access(existing, os.W_OK):
        reason = "permission denied"
    else:
        return
    raise invalid_request(f"{path} can't be written: {reason}.", "Give another -o.")
