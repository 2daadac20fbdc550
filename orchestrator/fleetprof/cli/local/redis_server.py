"""A private Redis or Valkey: no TCP port, and a socket that only its owner can reach."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from fleetprof.cli.local.children import Child
from fleetprof.common.errors import ServiceUnavailable
from fleetprof.model.codes import ErrorCode

_PROGRAMS = ("redis-server", "valkey-server")
_OLDEST = (6, 2)
_INSTALL = (
    "Install it with `sudo apt install redis-server`, `sudo dnf install valkey`, "
    "or without root `conda install -c conda-forge redis-server`."
)


class RedisServer:
    def __init__(self, folder: Path, lock_fd: int, folder_fd: int) -> None:
        data = folder / "redis"
        data.mkdir(mode=0o700, exist_ok=True)
        self._engine_file = data / "engine"
        self._previous_engine = self._engine_file.read_text().strip() if self._engine_file.exists() else ""
        program, self._engine = _find(self._previous_engine)
        settings = {
            "port": "0",
            # Relative to `dir`. A socket's whole path may not be longer than 107 bytes.
            "dir": str(data),
            "unixsocket": "redis.sock",
            "unixsocketperm": "600",
            "appendonly": "yes",
            "save": "",
            "maxmemory-policy": "noeviction",
            "loglevel": "warning",
        }
        argv = [program, *(part for name, value in settings.items() for part in (f"--{name}", value))]
        self.child = Child("Redis server", argv, pass_fds=(lock_fd,), log=folder / "redis.log")
        self._path = str(data / "redis.sock")
        if len(os.fsencode(self._path)) > 100:
            self._path = f"/proc/{os.getpid()}/fd/{folder_fd}/redis/redis.sock"

    @property
    def url(self) -> str:
        return f"unix://{quote(self._path)}"

    def is_ready(self) -> bool:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(2)
            connection.connect(self._path)
            connection.sendall(b"PING\r\n")
            if connection.recv(64).startswith(b"+PONG"):
                self._engine_file.write_text(self._engine + "\n")
                return True
        return False

    def remedy(self) -> str:
        """What to do if it doesn't start. Neither Redis nor Valkey reads files from a newer version."""
        if self._previous_engine not in ("", self._engine):
            return (
                f"The folder was written by {self._previous_engine}, not {self._engine}. Install that again."
            )
        return f"Its log is {self.child.log}."


def _find(previous_engine: str) -> tuple[str, str]:
    """Returns the program's path, and its name and version. It prefers the engine that wrote the data."""
    for name in sorted(_PROGRAMS, key=lambda name: not previous_engine.startswith(name)):
        if program := shutil.which(name):
            banner = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
            version = found[1] if (found := re.search(r"v=(\d+\.\d+[\d.]*)", banner)) else "0.0"
            if tuple(map(int, version.split(".")[:2])) >= _OLDEST:
                return program, f"{name} {version}"
    raise ServiceUnavailable(
        ErrorCode.TOOL_MISSING, "No redis-server (6.2 or later) or valkey-server is on PATH.", _INSTALL
    )
