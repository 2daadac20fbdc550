"""The one place where the agent runs programs. The detached supervisor starts and owns each child."""

import asyncio
import json
import os
import shutil
import socket
import sys
import sysconfig
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, field

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import printable, shorten
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.probe.linux import memory_files
from fleetprof_workers.probe.supervised.fork_server import ForkServer, python_arguments, python_environment
from fleetprof_workers.probe.wording import the_profiler

_KEPT_TEXT = 16384


@dataclass(frozen=True)
class ChildSpec:
    # "{output}" stands for the output file. Without it, the file is the program's standard output.
    argv: list[str]
    # Seconds until the program exits or, with `ready_text`, until it prints that and handles SIGINT.
    timeout: float
    env: dict[str, str] = field(default_factory=dict)
    ready_text: str = ""
    # Seconds from being ready until SIGINT.
    duration: float = 0.0
    # Seconds from the first SIGINT until SIGKILL. With None, it is never killed.
    kill_after: float | None = 1.0
    # Namespaces to enter, as {"pid": "/proc/42/ns/pid"}.
    namespaces: dict[str, str] = field(default_factory=dict)
    # Gives the program an empty /proc/self/ns, in a mount namespace of its own.
    hide_namespaces: bool = False
    # Descriptors to pass. Each key is an environment variable that gets the descriptor's number.
    give: dict[str, int] = field(default_factory=dict)


def python_program(
    module: str, request: Mapping[str, object], timeout: float, kill_after: float | None, **give: int
) -> ChildSpec:
    """One of the agent's own subprograms. Each takes a request as JSON in its argument."""
    argv = [sys.executable, *python_arguments(module), json.dumps(request)]
    return ChildSpec(argv, timeout, python_environment(), kill_after=kill_after, give=give)


class SupervisedChild:
    """One supervised program. Times are on the monotonic clock, which the supervisor shares."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, output_fd: int) -> None:
        self._reader, self._writer, self._output_fd = reader, writer, output_fd
        self.pid: int | None = None
        self.ready_at: float | None = None
        self.stopped_at: float | None = None
        # None if the program never started, or its supervisor was killed.
        self.status: int | None = None
        self.timed_out = False
        # The end of what it printed.
        self.text = ""
        self.ready = asyncio.Event()
        self.stopping = asyncio.Event()
        self.done = asyncio.Event()

    @property
    def last_line(self) -> str:
        """Safe to show in an error."""
        return printable(shorten("".join(self.text.strip().splitlines()[-1:]), 300))

    def stop(self) -> None:
        with suppress(OSError, RuntimeError):
            self._writer.write_eof()

    def output_bytes(self) -> int:
        return os.fstat(self._output_fd).st_size

    def output(self) -> bytes:
        with open(self._output_fd, "rb", closefd=False) as file:
            file.seek(0)
            return file.read()

    async def follow(self) -> None:
        with suppress(OSError, ValueError):
            while line := await self._reader.readline():
                event = json.loads(line)
                self.text = (self.text + event.get("text", ""))[-_KEPT_TEXT:]
                if event["event"] == "ready":
                    self.pid, self.ready_at = event["pid"], event["at"]
                    self.ready.set()
                elif event["event"] == "stopping":
                    self.stopped_at = event["at"]
                    self.stopping.set()
                elif event["event"] == "exit":
                    self.status, self.timed_out = event["status"], event["timed_out"]
                    self.stopped_at = self.stopped_at or event["at"]
                    break
        self.stopping.set()
        self.done.set()


class Runner(ForkServer):
    def __init__(self) -> None:
        super().__init__(f"{__package__}.supervisor")

    @asynccontextmanager
    async def running(self, spec: ChildSpec, *, hold: Sequence[int] = ()) -> AsyncIterator[SupervisedChild]:
        """Leaving the block stops the program and waits for it. `hold` stays open for as long as it runs."""
        # A file with no name can't be left behind.
        output_fd = memory_files.create("fleetprof-output")
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                try:
                    message = json.dumps(asdict(spec)).encode()
                    fds = [theirs.fileno(), output_fd, *spec.give.values(), *hold]
                    self.send(message, fds)
                except OSError as error:
                    ours.close()
                    detail = f"{the_profiler()} couldn't start a profiler: {error}."
                    raise FleetprofError(ErrorCode.PROFILER_FAILED, detail) from error
            reader, writer = await asyncio.open_unix_connection(sock=ours, limit=2**20)
            run = SupervisedChild(reader, writer, output_fd)
            following = asyncio.create_task(run.follow())
            try:
                yield run
            finally:
                run.stop()
                try:
                    await following
                finally:
                    writer.close()
        finally:
            os.close(output_fd)


async def first_of(*events: asyncio.Event, timeout: float | None = None) -> None:
    """Returns when any of the events is set, or the time is up."""
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


def find_program(name: str) -> str | None:
    """Prefers the copy installed beside us, whose folder is often not on PATH."""
    beside_us = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), os.path.dirname(sys.argv[0])]
    found = shutil.which(name, path=os.pathsep.join(filter(os.path.isabs, beside_us))) or shutil.which(name)
    return found and os.path.abspath(found)
