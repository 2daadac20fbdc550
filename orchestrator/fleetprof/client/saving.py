"""Saving a result to a file."""

from pathlib import Path

from fleetprof.client.errors import invalid_request


def write_file(path: str | Path, content: bytes) -> None:
    try:
        Path(path).write_bytes(content)
    except OSError as error:
        detail = f"{path} can't be written: {error.strerror}."
        raise invalid_request(detail, "The result is still stored. Save it to another path.") from error
