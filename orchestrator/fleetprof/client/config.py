"""The service's address: from the arguments, else the environment, else the client.json of `fleetprof up`."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from fleetprof.client.errors import invalid_request
from fleetprof.common.errors import ServiceUnavailable
from fleetprof.model.codes import ErrorCode

CLIENT_FILE = "client.json"


@dataclass(frozen=True)
class Address:
    url: str
    token: str = field(repr=False)
    ca_file: str | None = None
    # The URL is from a client.json. That file is stale if `fleetprof up` was killed.
    from_file: bool = False
    # The name of the setting for `ca_file`, for error messages.
    ca_setting: str = "FLEETPROF_CA_FILE"

    @property
    def remedy(self) -> str:
        """What to do if the service can't be reached."""
        if self.from_file:
            return f"The URL is from {data_dir() / CLIENT_FILE}. Run `fleetprof up`, or set FLEETPROF_URL."
        return "Check the URL, and that the service is running."


def data_dir() -> Path:
    return Path(os.environ.get("FLEETPROF_DATA_DIR") or platformdirs.user_data_dir("fleetprof")).expanduser()


def find_address(
    url: str | None = None, token: str | None = None, ca_file: str | os.PathLike[str] | None = None
) -> Address:
    url = (url or os.environ.get("FLEETPROF_URL", "")).strip().rstrip("/")
    token = (token or os.environ.get("FLEETPROF_TOKEN", "")).strip()
    from_file = not url
    if not (url and token):
        saved = _read(data_dir() / CLIENT_FILE)
        url = url or saved.get("url", "")
        # Never send the saved token to another URL than the one it was saved with.
        token = token or (saved.get("token", "") if saved.get("url") == url else "")
    if not url:
        raise ServiceUnavailable(
            ErrorCode.NO_SERVICE,
            f"No service is configured: FLEETPROF_URL is not set, and {data_dir()} has no {CLIENT_FILE}.",
        )
    _check_url(url)
    if not (token.isascii() and token.isprintable()):
        raise invalid_request("The token is not printable ASCII.", "Copy it again.")
    ca_file = ca_file or os.environ.get("FLEETPROF_CA_FILE")
    return Address(url.removesuffix("/api/v1"), token, os.fspath(ca_file) if ca_file else None, from_file)


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
        )
    except ValueError:
        is_valid = False
    if not is_valid or parts.password or parts.query:
        # The message leaves out the URL, since it may hold a password.
        detail = "The service's URL should look like https://HOST:PORT, with no password in it."
        raise invalid_request(detail, "Correct the URL that you gave, or FLEETPROF_URL.")


def _read(path: Path) -> dict[str, str]:
    try:
        saved = json.loads(path.read_bytes())
        return {"url": str(saved["url"]).rstrip("/"), "token": str(saved["token"])}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise invalid_request(
            f"{path} can't be read as JSON with `url` and `token`: {error}.",
            "Start `fleetprof up` again to rewrite it, or set FLEETPROF_URL and FLEETPROF_TOKEN.",
        ) from error
