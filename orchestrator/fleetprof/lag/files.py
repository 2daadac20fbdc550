"""Saving and rotating flame graphs in a folder, which may hold other files and be shared by processes."""

import itertools
import re
from datetime import UTC, datetime
from pathlib import Path

# Only files with exactly such a name are ever deleted.
_FILE_NAME = re.compile(r"lag-(\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d{3})Z-pid\d+(?:-(\d+))?\.svg", re.ASCII)


def save_and_rotate(folder: Path, svg: bytes, time: datetime, pid: int, keep: int) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    stamp = time.astimezone(UTC).strftime("%Y-%m-%dT%H-%M-%S.%f")[:-3]
    saved = _write_new(folder, f"lag-{stamp}Z-pid{pid}", svg)
    # The new one stays even if a clock was set back.
    others = [
        (found[1], int(found[2] or 0), path)
        for path in folder.iterdir()
        if (found := _FILE_NAME.fullmatch(path.name))
        and path != saved
        and path.is_file()
        and not path.is_symlink()
    ]
    for *_, path in sorted(others, reverse=True)[keep - 1 :]:
        path.unlink(missing_ok=True)
    return saved


def _write_new(folder: Path, stem: str, content: bytes) -> Path:
    for number in itertools.count(1):
        path = folder / (f"{stem}.svg" if number == 1 else f"{stem}-{number}.svg")
        try:
            path.touch(exist_ok=False)
            break
        except FileExistsError:
            continue
    try:
        path.write_bytes(content)
    except OSError:
        # A partly written file must not count towards `keep`.
        path.unlink(missing_ok=True)
        raise
    return path
