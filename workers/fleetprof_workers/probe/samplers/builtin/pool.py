"""The agent's reader processes. Each runs one job at a time, and a few stay for the next."""

import asyncio
import json
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any

from fleetprof_workers.probe.samplers.builtin import READER_MODULE
from fleetprof_workers.probe.samplers.builtin.reader.messages import (
    FlightPlan,
    FlightRequest,
    ReaderJob,
    Update,
)
from fleetprof_workers.probe.supervised.fork_server import ForkServer

_IDLE_READERS = 2
_MAX_MESSAGE_BYTES = 2**28
# A working reader reports every second. The rest allows for a crowded node, or a dump of many threads.
_SILENCE_SECONDS = 20.0


class ReaderLost(Exception):
    """The reader crashed, was killed, or stopped answering. The message says which."""


class Reader:
    def __init__(
        self, control: socket.socket, lines: asyncio.StreamReader, output: asyncio.StreamWriter
    ) -> None:
        self._control, self._lines, self._output = control, lines, output
        self._pid = 0
        self.is_idle = True

    @property
    def has_exited(self) -> bool:
        return self._lines.at_eof()

    def send(self, message: ReaderJob | Update | FlightPlan | FlightRequest, lock: int | None = None) -> None:
        # If it has gone, `receive` says so.
        with suppress(OSError):
            socket.send_fds(self._control, [json.dumps(message).encode()], [] if lock is None else [lock])

    async def receive(self) -> Any:
        """The next message of reader/messages.py."""
        try:
            line = await asyncio.wait_for(self._next_line(), _SILENCE_SECONDS)
        except asyncio.TimeoutError:
            raise ReaderLost("stopped answering") from None
        except asyncio.LimitOverrunError:
            raise ReaderLost("sent too much") from None
        except (OSError, asyncio.IncompleteReadError):
            raise ReaderLost("was killed or crashed") from None
        message = json.loads(line)
        self.is_idle = message.get("reusable", False)
        return message

    async def _next_line(self) -> bytes:
        self._pid = self._pid or int(await self._lines.readuntil())
        return await self._lines.readuntil()

    def close(self) -> None:
        # While its socket is open it has not exited, so the pid is still its own.
        if self._pid and not (self.is_idle or self.has_exited):
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        self._control.close()
        self._output.close()


class ReaderPool:
    def __init__(self, server: ForkServer | None = None) -> None:
        self._server = server or ForkServer(READER_MODULE)
        self._idle: list[Reader] = []

    @asynccontextmanager
    async def running(self, job: ReaderJob | FlightPlan, lock: int | None = None) -> AsyncIterator[Reader]:
        """The reader holds `lock` until the job ends. Leaving the block before that kills the reader."""
        while self._idle and self._idle[-1].has_exited:
            self._idle.pop().close()
        reader = self._idle.pop() if self._idle else await self._start_reader()
        reader.is_idle = False
        reader.send(job, lock)
        try:
            yield reader
        finally:
            if reader.is_idle and len(self._idle) < _IDLE_READERS:
                self._idle.append(reader)
            else:
                reader.close()

    async def _start_reader(self) -> Reader:
        with ExitStack() as on_failure:
            try:
                control, their_control = map(
                    on_failure.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET)
                )
                output, their_output = map(on_failure.enter_context, socket.socketpair())
                with their_control, their_output:
                    self._server.send(b"fork", [their_control.fileno(), their_output.fileno()])
            except OSError as error:
                raise ReaderLost(f"couldn't be started ({error})") from error
            control.setblocking(False)
            reader = Reader(
                control, *await asyncio.open_unix_connection(sock=output, limit=_MAX_MESSAGE_BYTES)
            )
            on_failure.pop_all()
        return reader

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        self._server.close()
