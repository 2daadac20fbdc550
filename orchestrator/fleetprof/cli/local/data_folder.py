"""The data folder of `fleetprof up`: its locks, client.json, and the tokens and port kept between runs."""

import fcntl
import json
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fleetprof.client.config import CLIENT_FILE
from fleetprof.client.errors import invalid_request
from fleetprof.common.errors import RequestRefused
from fleetprof.model.codes import ErrorCode
from fleetprof.runtime.credentials import new_secret

_STATE_FILE = "service.json"
_REDIS_EXIT_SECONDS = 20.0


class DataFolder:
    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self.path, self._cleanup = path, cleanup
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            cleanup.callback(os.close, self.fd)
            self._lock("up.lock", 0)
            # Redis inherits this lock. After `up` is killed, the next one waits for the old Redis to exit.
            self.redis_lock = self._lock("redis.lock", _REDIS_EXIT_SECONDS)
            self.remove_client_file()
            self._state = self._read_state()
        except OSError as error:
            detail = f"{path} can't be the data folder: {error.strerror}."
            raise invalid_request(detail, "Give another --data-dir.") from error
        self.admin_token: str = os.environ.get("FLEETPROF_ADMIN_TOKEN") or self._state["admin_token"]
        self.agent_token: str = os.environ.get("FLEETPROF_AGENT_TOKEN") or self._state["agent_token"]
        self.last_port: int | None = self._state.get("port")

    def publish(self, url: str, port: int) -> None:
        """Writes client.json. It exists only while the service is ready, so scripts can wait for it."""
        self._write(_STATE_FILE, {**self._state, "port": port})
        self._write(CLIENT_FILE, {"url": url, "token": self.admin_token, "agent_token": self.agent_token})

    def remove_client_file(self) -> None:
        (self.path / CLIENT_FILE).unlink(missing_ok=True)

    def _lock(self, name: str, timeout: float) -> int:
        fd = os.open(self.path / name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self._cleanup.callback(os.close, fd)
        deadline = time.monotonic() + timeout
        while True:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return fd
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    detail = f"Another `fleetprof up` is running in {self.path}."
                    raise RequestRefused(ErrorCode.ALREADY_RUNNING, detail) from None
                time.sleep(0.05)

    def _read_state(self) -> dict[str, Any]:
        try:
            state = json.loads((self.path / _STATE_FILE).read_bytes())
            return {**state, "admin_token": state["admin_token"], "agent_token": state["agent_token"]}
        except FileNotFoundError:
            return {"admin_token": new_secret(), "agent_token": new_secret()}
        except (ValueError, KeyError, TypeError) as error:
            remedy = "Delete it to get new tokens. The results are not affected."
            raise invalid_request(f"{self.path / _STATE_FILE} is damaged.", remedy) from error

    def _write(self, name: str, content: dict[str, Any]) -> None:
        temporary = self.path / f".{name}.new"
        temporary.unlink(missing_ok=True)
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            json.dump(content, file, indent=2)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(self.path / name)
