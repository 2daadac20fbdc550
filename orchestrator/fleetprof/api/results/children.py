"""The API's child processes for merges and renders. child.py is the other end."""

import asyncio
import os
import pickle
import socket
import struct
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, TypeVar, cast

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode

Value = TypeVar("Value")

REPLY_SIZE = struct.Struct(">Q")
# People ask for several views of a result in a row, and starting a child takes a few tenths of a second.
_IDLE_SECONDS = 60.0


class _Child:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, theirs: socket.socket
    ) -> None:
        self._reader, self._writer = reader, writer
        argv = [sys.executable, "-P", "-m", "fleetprof.api.results.child", str(os.getpid())]
        # In a session of its own, so that Ctrl-C reaches only the API.
        self.process = subprocess.Popen(argv, stdin=theirs.fileno(), start_new_session=True)

    @classmethod
    async def start(cls) -> "_Child":
        ours, theirs = socket.socketpair()
        with theirs:
            return cls(*await asyncio.open_unix_connection(sock=ours, limit=2**22), theirs)

    async def call(self, work: object, parts: AsyncIterator[object]) -> tuple[Any, Exception | None]:
        await self._send(work)
        async for part in parts:
            await self._send(part)
        await self._send(None)
        (size,) = REPLY_SIZE.unpack(await self._reader.readexactly(REPLY_SIZE.size))
        return cast(tuple[Any, Exception | None], pickle.loads(await self._reader.readexactly(size)))

    async def _send(self, message: object) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(pickle.dumps(message))
        await self._writer.drain()

    def end(self) -> None:
        self.process.kill()
        self._writer.transport.abort()
        asyncio.get_running_loop().run_in_executor(None, self.process.wait)


class Children:
    def __init__(self, at_once: int) -> None:
        self._slots = asyncio.Semaphore(at_once)
        self._idle: dict[_Child, asyncio.TimerHandle] = {}

    async def run(self, work: Callable[[Iterable[Any]], Value], parts: AsyncIterator[object]) -> Value:
        """Cancelling this kills the child."""
        async with self._slots:
            child = self._take_idle() or await _Child.start()
            try:
                value, error = await child.call(work, parts)
            except BaseException as failure:
                child.end()
                if isinstance(failure, ConnectionError | asyncio.IncompleteReadError):
                    raise _died() from None
                raise
            self._idle[child] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire, child)
        if error:
            raise error
        return cast(Value, value)

    def close(self) -> None:
        for child in list(self._idle):
            self._retire(child)

    def _take_idle(self) -> _Child | None:
        while self._idle:
            child, timer = self._idle.popitem()
            timer.cancel()
            if child.process.poll() is None:
                return child
            child.end()
        return None

    def _retire(self, child: _Child) -> None:
        self._idle.pop(child).cancel()
        child.end()


def _died() -> FleetprofError:
    return FleetprofError(
        ErrorCode.INTERNAL_ERROR,
        "The API's process that was rendering this result ended, as it does when it runs out of memory.",
        "Try again, or give the API more memory. The result is still stored.",
    )
