"""The agent's end of the connection to the target.

memray's injector fetches our code from a loopback port. That code connects back to a Unix socket, where the
kernel reports the peer's pid. Files are sent only there. Both sockets are in the target's network namespace.
"""

import __future__

import asyncio
import errno
import os
import secrets
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fleetprof.common.linux import libc
from fleetprof.common.text import printable, shorten
from fleetprof.model.probe import ProbeOptions
from fleetprof_workers.probe.kinds.memory import builds, safety
from fleetprof_workers.probe.process.target import TargetProcess

_CLONE_NEWNET = 0x40000000
_PORT_ATTEMPTS = 20
_SERVE_SECONDS = 2.0


class TracerMessage(NamedTuple):
    """`started now USAGE`, `ended REASON USAGE` or `failed CAUSE TEXT`. A hostile target may lie."""

    event: str
    cause: str = ""
    text: str = ""


@cache
def _injected_code() -> str:
    folder = Path(__file__).with_name("injected")
    texts = [(folder / name).read_text("utf-8") for name in ("importer.py", "tracer.py")]
    # The compiler flag replaces the `__future__` import, which could fail in the target.
    flag = __future__.annotations.compiler_flag
    texts = [text.replace("from __future__ import annotations", "") for text in texts]
    return "".join(f"exec(compile({text!a}, '<fleetprof>', 'exec', {flag}))\n" for text in texts)


class TracerChannel:
    def __init__(
        self, target: TargetProcess, options: ProbeOptions, build: builds.Build, capture_fd: int
    ) -> None:
        self._target = target
        self._files = [capture_fd, *build.libraries]
        self._address = f"\0fleetprof-{secrets.token_hex(16)}"
        request = {
            "address": self._address,
            "files": [(found.st_dev, found.st_ino) for found in map(os.fstat, self._files)],
            "sources": build.sources,
            "series": builds.series(),
            "duration": options.duration,
            "native": options.native,
            "trace_python_allocators": options.trace_python_allocators,
        }
        # Any process on the node could fetch this, so it holds no secret.
        self.code = f"{_injected_code()}main({request!a})\n".encode()
        self._messages: asyncio.Queue[TracerMessage] = asyncio.Queue()
        # Empty where the target's loopback interface is down.
        self.ports: list[socket.socket] = []
        self.connected = False
        self._peer: socket.socket | None = None
        self._sockets = ExitStack()
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> "TracerChannel":
        try:
            # setns moves only the calling thread, so use a temporary thread.
            with ThreadPoolExecutor(1) as thread:
                listener = thread.submit(self._listen).result()
        except BaseException:
            self._sockets.close()
            raise
        self._tasks = [asyncio.create_task(self._serve_code(port)) for port in self.ports]
        self._tasks.append(asyncio.create_task(self._serve_target(listener)))
        return self

    async def __aexit__(self, *_: object) -> None:
        self.request_stop()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._sockets.close()

    def request_stop(self) -> None:
        """Closes our half of the connection, which tells the target to stop tracing. It can still reply."""
        with suppress(OSError):
            if self._peer:
                self._peer.shutdown(socket.SHUT_WR)

    def _socket(self, family: int, kind: int, address: str | tuple[str, int]) -> socket.socket:
        listener = self._sockets.enter_context(socket.socket(family, kind))
        listener.bind(address)
        listener.listen()
        listener.setblocking(False)
        return listener

    def _listen(self) -> socket.socket:
        if not self._target.shares_namespace("net"):
            with open(f"/proc/{self._target.pid}/ns/net") as namespace:
                if libc.setns(namespace.fileno(), _CLONE_NEWNET):
                    raise safety.missing_capability(self._target, "CAP_SYS_ADMIN")
        for _ in range(_PORT_ATTEMPTS):
            try:
                self.ports = self._listen_on_loopback()
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    break
        return self._socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, self._address)

    def _listen_on_loopback(self) -> list[socket.socket]:
        ports = [self._socket(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))]
        address = ports[0].getsockname()
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            # Sends nothing, and fails if the interface is down.
            probe.connect(address)
        # The injector tries ::1 first. Another process that listened there could run code in the target.
        try:
            ports.append(self._socket(socket.AF_INET6, socket.SOCK_STREAM, ("::1", address[1])))
        except OSError as error:
            if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                raise
        return ports

    async def _serve_code(self, port: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            client, _ = await loop.sock_accept(port)
            with client, suppress(OSError):
                async with asyncio.timeout(_SERVE_SECONDS):
                    await loop.sock_sendall(client, self.code)
                    client.shutdown(socket.SHUT_WR)
                    # The injector answers only if our code couldn't even be started.
                    if (error := await loop.sock_recv(client, 500)) and not self.connected:
                        self._queue_message(b"failed cannot_load " + error)

    async def _serve_target(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while self._peer is None:
            client, _ = await loop.sock_accept(listener)
            pid, _, _ = struct.unpack("3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if pid == self._target.pid:
                self._peer = self._sockets.enter_context(client)
            else:
                client.close()
        self.connected = True
        with suppress(OSError):
            command = shorten(self._target.command, 1000).encode(errors="replace") or b"?"
            socket.send_fds(self._peer, [command], self._files)
            # The target sends at most three messages. The limit stops a hostile one from flooding the queue.
            for _ in range(3):
                if not (data := await loop.sock_recv(self._peer, 4096)):
                    break
                self._queue_message(data)
        self._queue_message(b"closed")

    def _queue_message(self, data: bytes) -> None:
        words = printable(shorten(data.decode(errors="replace"), 500)).split(" ", 2)
        self._messages.put_nowait(TracerMessage(*words))

    async def next_message(self, timeout: float) -> TracerMessage | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await self._messages.get()
        return None
