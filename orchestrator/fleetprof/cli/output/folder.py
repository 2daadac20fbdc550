"""Saving a batch to a folder: each member's result, the merged one, and an index."""

import csv
import io
import json
import re
from pathlib import Path

from fleetprof.cli.capture.progress import progress_bar
from fleetprof.cli.connection import Connection
from fleetprof.cli.inputs.arguments import wrong
from fleetprof.cli.output import terminal
from fleetprof.client.flows import Json
from fleetprof.client.session import write_file
from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import plural, printable
from fleetprof.model.formats import FORMATS

_COLUMNS = ("node_id", "pid", "status", "file", "profiling_id", "error", "detail", "command")


def save_folder(connection: Connection, batch: Json, folder: Path, format: str | None, view: Json) -> None:
    format = format or ("text" if batch["kind"] == "stacks" else "html")
    # memray's formats exist only for single processes.
    merged_format = "html" if format.startswith("memray") else format
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise wrong(f"{folder} can't be made: {error.strerror}.", "The results are still stored.") from error
    merged = f"merged{FORMATS[merged_format].extension}"
    if batch["has_result"]:
        write_file(folder / merged, connection.result(batch, merged_format, view))
    members = connection.listing("/profiles", {"batch_id": batch["batch_id"]})["items"]
    members.sort(key=lambda member: (member["node_id"], member["pid"] or 0))
    rows = []
    with progress_bar() as progress:
        task = progress.add_task("saving", total=len(members), state="")
        for member in members:
            rows.append(_save_member(connection, member, folder, format, view))
            progress.update(task, advance=1, state=f"{len(rows):,} of {len(members):,}")
    index = {"batch": batch, "merged": merged if batch["has_result"] else None, "members": rows}
    write_file(folder / "index.json", json.dumps(index, indent=2).encode())
    write_file(folder / "index.csv", _as_csv(rows))
    saved = sum(bool(row["file"]) for row in rows)
    terminal.note(f"Saved {plural(saved, 'result')}, {merged}, index.csv and index.json in {folder}")


def _save_member(connection: Connection, member: Json, folder: Path, format: str, view: Json) -> Json:
    error, file = member["error"] or {}, None
    if member["has_result"]:
        node = re.sub(r"[^\w.-]", "_", member["node_id"])[:150]
        extension = FORMATS[format].extension if FORMATS[format].by_extension else ".html"
        file = f"{node}-{member['pid']}-{member['profiling_id'][:8]}{extension}"
        try:
            content = connection.result(member, format, view)
        except RequestRefused as refusal:
            error, file = {"code": refusal.code, "detail": refusal.detail}, None
        else:
            write_file(folder / file, content)
    return {
        **{name: member[name] for name in ("node_id", "pid", "status", "profiling_id")},
        "file": file,
        "error": error.get("code"),
        "detail": error.get("detail"),
        "command": (member["process"] or {}).get("command"),
    }


def _as_csv(rows: list[Json]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_COLUMNS, *([_cell(row[name]) for name in _COLUMNS] for row in rows)])
    return text.getvalue().encode()


def _cell(value: object) -> str:
    """A spreadsheet would run a cell that begins like a formula. In some locales `;` begins a cell."""
    text = "" if value is None else printable(str(value))
    return re.sub(r'(^|;)(?=[\s"]*[=+@-])', r"\1'", text)
