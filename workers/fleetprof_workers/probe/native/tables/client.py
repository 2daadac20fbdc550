"""A reader's table program. It outlasts the reader's jobs, so each library is parsed once."""

import json
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fleetprof_workers.probe.native.tables.messages import MAX_MESSAGE_BYTES, LibraryRequest, SiteRequest
from fleetprof_workers.probe.supervised.fork_server import ForkServer

# A library can be on a file server that hangs.
_REPLY_SECONDS = 5.0
# Past so many, it starts afresh. It keeps each one's file open.
_MAX_LIBRARIES = 500


class Tables:
    def __init__(self) -> None:
        self._program = ForkServer(__name__.rpartition(".")[0])
        self._socket: socket.socket | None = None
        # It grows with each restart, after which the numbers of libraries no longer hold.
        self.generation = 0
        # Why stacks can't be unwound, as a clause that can follow "because".
        self.obstacle = ""

    def start(self) -> None:
        """It gets ready on another core meanwhile."""
        with suppress(OSError):
            if not self._socket:
                self._program.start()

    def open(self, request: LibraryRequest, fd: int) -> int | None:
        number = self._ask(request, [fd])
        if isinstance(number, int) and number >= _MAX_LIBRARIES:
            self._restart()
            number = self._ask(request, [fd])
        return number if isinstance(number, int) else None

    def facts(self, request: SiteRequest) -> Any:
        """`SiteFacts`, unless a library has taken the program over. None if the program has failed."""
        return self._ask(request, [])

    def _ask(self, request: LibraryRequest | SiteRequest, fds: Sequence[int]) -> Any:
        try:
            if not self._socket:
                self.obstacle, self._socket = "the program that reads libraries failed", self._program.start()
                self._socket.settimeout(_REPLY_SECONDS)
                self.obstacle = str(json.loads(self._socket.recv(MAX_MESSAGE_BYTES)))
            socket.send_fds(self._socket, [json.dumps(request).encode()], fds)
            return json.loads(self._socket.recv(MAX_MESSAGE_BYTES))
        except (OSError, ValueError):
            self._restart()
            return None

    def _restart(self) -> None:
        self._program.kill()
        self._socket, self.generation = None, self.generation + 1
