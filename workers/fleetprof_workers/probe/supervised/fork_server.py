"""A detached Python program that forks for each request, which is cheaper than starting an interpreter."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

_KEPT_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONDONTWRITEBYTECODE", "TZ")


def python_environment() -> dict[str, str]:
    """Our import path, for our own programs, but not our environment, which may hold a token."""
    kept = {name: value for name, value in os.environ.items() if name in _KEPT_VARIABLES}
    return {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path)), "PYTHONUTF8": "1", **kept}


def is_bundled() -> bool:
    """Whether this code was sent here, and so has no files."""
    return hasattr(__spec__.loader, "arguments_for")


def python_arguments(module: str) -> list[str]:
    """What follows `python` to run one of our modules."""
    bundle: Any = __spec__.loader
    return ["-I", "-S", *bundle.arguments_for(module)] if is_bundled() else ["-S", "-P", "-m", module]


class ForkServer:
    """The program takes requests on its standard input, and exits when that closes."""

    def __init__(self, module: str) -> None:
        self._argv = [sys.executable, *python_arguments(module)]
        self._process: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None

    def start(self) -> socket.socket:
        """Starts it again if it has died."""
        if self._control and self._process and self._process.poll() is None:
            return self._control
        self.close()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                self._argv,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=python_environment(),
                cwd="/",
                start_new_session=True,
            )
        return self._control

    def send(self, message: bytes, fds: Sequence[int]) -> None:
        socket.send_fds(self.start(), [message], fds)

    def kill(self) -> None:
        """It doesn't wait, since the program may be stuck in the kernel."""
        if self._control and self._process:
            self._control.close()
            self._process.kill()
        self._control = self._process = None

    def close(self) -> None:
        if self._control and self._process:
            self._control.close()
            # If someone has stopped it, it would never see that.
            self._process.send_signal(signal.SIGCONT)
            self._process.wait()
        self._control = self._process = None
