"""Saving a batch to a folder: each member's result, the merged one, and an index."""

import csv
import io
import json
import re
from pathlib import Path
from typing import cast

from fleetprof.cli.backends import AnyJob, record_json
from fleetprof.cli.capture.progress import progress_bar
from fleetprof.cli.output import terminal
from fleetprof.client.errors import invalid_request
from fleetprof.client.options import View
from fleetprof.client.plain import Json
from fleetprof.client.saving import write_file
from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import plural, printable
from fleetprof.model.formats import FORMATS
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.model.records import ProfileRecord

_COLUMNS = ("node_id", "pid", "status", "file", "profiling_id", "error", "detail", "command")


def save_folder(batch: AnyJob, folder: Path, format: str | None, view: View) -> None:
    format = format or ("text" if batch.record.kind in DUMP_KINDS else "html")
    # An attachment exists only for a single process.
    merged_format = "html" if FORMATS[format].attachment else format
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise invalid_request(
            f"{folder} can't be made: {error.strerror}.", "The results are still stored."
        ) from error
    merged = f"merged{FORMATS[merged_format].extension}"
    if batch.has_result:
        write_file(folder / merged, batch.result(merged_format, **view))
    members = batch.jobs()
    rows = []
    with progress_bar() as progress:
        task = progress.add_task("saving", total=len(members), state="")
        for member in members:
            rows.append(_save_member(member, folder, format, view))
            progress.update(task, advance=1, state=f"{len(rows):,} of {len(members):,}")
    index = {"batch": record_json(batch), "merged": merged if batch.has_result else None, "members": rows}
    write_file(folder / "index.json", json.dumps(index, indent=2).encode())
    write_file(folder / "index.csv", _as_csv(rows))
    saved = sum(bool(row["file"]) for row in rows)
    terminal.note(f"Saved {plural(saved, 'result')}, {merged}, index.csv and index.json in {folder}")


def _save_member(member: AnyJob, folder: Path, format: str, view: View) -> Json:
    """Returns the member's row of the index."""
    record, file = cast(ProfileRecord, member.record), None
    error = record.error
    if record.has_result:
        node = re.sub(r"[^\w.-]", "_", record.node_id)[:150]
        spec = FORMATS[format]
        extension = spec.extension if spec.by_extension else Path(spec.extension).suffix
        try:
            content = member.result(format, **view)
        except RequestRefused as refusal:
            error = refusal.problem
        else:
            file = f"{node}-{record.pid}-{member.id[:8]}{extension}"
            write_file(folder / file, content)
    return {
        **{name: getattr(record, name) for name in ("node_id", "pid", "status", "profiling_id")},
        "file": file,
        "error": error and error.code,
        "detail": error and error.detail,
        "command": record.process and record.process.command,
    }


def _as_csv(rows: list[Json]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_COLUMNS, *([_cell(row[name]) for name in _COLUMNS] for row in rows)])
    return text.getvalue().encode()


def _cell(value: object) -> str:
    """Escapes text that a spreadsheet would run as a formula. In some locales `;` also starts a cell."""
    text = "" if value is None else printable(str(value))
    return re.sub(r'(^|;)(?=[\s"]*[=+@-])', r"\1'", text)
