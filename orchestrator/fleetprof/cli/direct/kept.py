"""The captures that were taken without a service, as files in the data folder. This is stored data.

Each profile or batch has a folder under `captures`, named by its id. It holds `capture.json`, and
`ID.result` for each result, in the format of `fleetprof.profile.result`.
"""

import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fleetprof.client.config import data_dir
from fleetprof.client.plain import Json, id_of
from fleetprof.common.errors import RequestRefused
from fleetprof.model.codes import ErrorCode
from fleetprof.model.next_step import Reach

FORMAT = 1
# The oldest go first. A pinned capture stays, and doesn't count.
MAX_CAPTURES = 200
MAX_BYTES = 512 * 2**20
_INDEX, _PIN = "capture.json", "pinned"
# A command that is killed while it writes leaves a folder with this prefix.
_UNFINISHED = ".new-"
_UNFINISHED_SECONDS = 3600


@dataclass
class KeptCapture:
    # These are the API's JSON. A single profile has no members.
    record: Json
    members: list[Json] = field(default_factory=list)
    reach: Reach = field(default_factory=dict)
    # For each node that couldn't be reached, the fields of a `Notice`.
    missing_nodes: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return _root() / id_of(self.record)

    def result(self, id: str) -> bytes:
        try:
            return (self.folder / f"{id}.result").read_bytes()
        except OSError as error:
            detail = f"The result in {self.folder} can't be read: {error.strerror}."
            raise RequestRefused(ErrorCode.NO_RESULT, detail, "Capture it again.") from error

    def pin(self, *, pinned: bool) -> None:
        if pinned:
            (self.folder / _PIN).touch()
        else:
            (self.folder / _PIN).unlink(missing_ok=True)
        self._show_pin(pinned=pinned)

    def _show_pin(self, *, pinned: bool) -> None:
        self.record["pinned"] = pinned
        for member in self.members:
            member["batch_pinned"] = pinned

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def keep(capture: KeptCapture, results: Mapping[str, bytes]) -> None:
    """It appears whole or not at all. Raises OSError."""
    data_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    _root().mkdir(mode=0o700, exist_ok=True)
    unfinished = _root() / f"{_UNFINISHED}{capture.folder.name}"
    try:
        unfinished.mkdir(mode=0o700)
        for id, packed in results.items():
            (unfinished / f"{id}.result").write_bytes(packed)
        (unfinished / _INDEX).write_text(json.dumps({"format": FORMAT, **vars(capture)}))
        unfinished.rename(capture.folder)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    _make_room(capture.folder.name)


def find(prefix: str) -> list[tuple[KeptCapture, Json]]:
    """The profiles, batches and members whose id begins so, each with its record."""
    folders = [folder for folder in _folders() if folder.name.startswith(prefix)]
    captures = map(_read, folders) if folders and len(prefix) >= 8 else every_capture()
    return [
        (capture, record)
        for capture in captures
        for record in (capture.record, *capture.members)
        if id_of(record).startswith(prefix)
    ]


def every_capture() -> Iterator[KeptCapture]:
    """The newest first. One that can't be read is left out, and says why when it is asked for by its id."""
    for folder in _folders():
        with suppress(RequestRefused):
            yield _read(folder)


def has_any() -> bool:
    return bool(_folders())


def _root() -> Path:
    return data_dir() / "captures"


def _folders() -> list[Path]:
    """The newest first. Another command may be deleting some."""
    times = {}
    for index in _root().glob(f"[0-9a-f]*/{_INDEX}"):
        with suppress(OSError):
            times[index.parent] = index.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)


def _read(folder: Path) -> KeptCapture:
    try:
        stored = json.loads((folder / _INDEX).read_bytes())
        if (found := stored["format"]) > FORMAT:
            detail = (
                f"This capture has format {found}; this version of fleetprof reads formats up to {FORMAT}."
            )
            raise RequestRefused(ErrorCode.UNSUPPORTED_DATA, detail, "Upgrade fleetprof.")
        capture = KeptCapture(**{name: stored[name] for name in KeptCapture.__annotations__})
        if id_of(capture.record) != folder.name:
            raise ValueError("it is of another capture")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        detail = f"{folder / _INDEX} can't be read: {error}."
        raise RequestRefused(ErrorCode.UNSUPPORTED_DATA, detail, "Delete its folder.") from error
    capture._show_pin(pinned=(folder / _PIN).exists())
    return capture


def _make_room(newest: str) -> None:
    count = size = 0
    for folder in _folders():
        with suppress(OSError):
            files = {entry.name: entry.stat().st_size for entry in os.scandir(folder)}
            if _PIN not in files:
                count, size = count + 1, size + sum(files.values())
                if (count > MAX_CAPTURES or size > MAX_BYTES) and folder.name != newest:
                    shutil.rmtree(folder)
    for folder in _root().glob(f"{_UNFINISHED}*"):
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - _UNFINISHED_SECONDS:
                shutil.rmtree(folder)
