"""The connection to one probe. All that comes back is input from another machine, and is bounded here."""

import itertools
import json
import re
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO

from fleetprof.cli.direct.tool_process import ToolProcess
from fleetprof.cli.reach.far_python import NO_PYTHON, READY
from fleetprof.cli.reach.route import Route
from fleetprof.cli.reach.tools import last_words
from fleetprof.common.errors import FleetprofError, ProfilingFailed
from fleetprof.model.codes import ErrorCode
from fleetprof.model.probe import SILENCE_SECONDS

# A result's compressed limit, in base64, and with zlib in place of zstd.
MAX_REPLY_BYTES = 128 * 2**20
# What a login script may print before the probe starts.
_MAX_BANNER_BYTES = 2**20
_PING_SECONDS = 5.0
_CONNECT_SECONDS = 30.0
# All hosts are sampled together, so the slowest to connect holds up the others.
_LAGGARD_SECONDS = 10.0
_CONNECTING_AT_ONCE = 32
_EXIT_SECONDS = 3.0
# How a container's runtime says that a program isn't there, and a Python that it lacks a module.
_NOT_FOUND = re.compile(rb"executable file .*not found|[Nn]o such file|No module named")
# By default, an sshd drops some connections while more than ten are logging in, as at a jump host.
_TURNED_AWAY = re.compile(rb"(kex|ssh)_exchange_identification")
_RETRIES = 2


class Dialer:
    """What the connections of one command share."""

    def __init__(self, *, with_census: bool) -> None:
        self.with_census = with_census
        self.slots = threading.Semaphore(_CONNECTING_AT_ONCE)
        self.has_answer = False
        self.connections: list[ProbeConnection] = []

    def connect(self, route: Route) -> "ProbeConnection":
        self.connections.append(ProbeConnection(route, self))
        return self.connections[-1]

    def close(self) -> None:
        for connection in self.connections:
            connection.hang_up()
        deadline = time.monotonic() + _EXIT_SECONDS
        for connection in self.connections:
            connection.close(deadline)


class ProbeConnection:
    """It connects in the background. Requests can be made at once, and fail if the connection does."""

    def __init__(self, route: Route, dialer: Dialer) -> None:
        self.route, self._dialer = route, dialer
        self.greeting: Future[bytes] = Future()
        self._pending = {0: self.greeting}
        self._ids, self._lock = itertools.count(1), threading.Lock()
        # An empty line closes the probe's input.
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self._tool: ToolProcess | None = None
        self._failure: FleetprofError | None = None
        self._dialed_at = self._heard_at = 0.0
        self._has_hung_up = False
        self._started = threading.Event()
        self.ask("set_up", node_id=route.node_id, labels=route.labels)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def wait_until_started(self) -> None:
        """While the caller imports, it would hardly give our thread the GIL to start the process."""
        self._started.wait(0.1)

    def ask(self, action: str, **arguments: object) -> Future[bytes]:
        reply: Future[bytes] = Future()
        with self._lock:
            if self._failure:
                reply.set_exception(self._failure)
                return reply
            self._pending[id := next(self._ids)] = reply
        self._outbox.put(json.dumps({"id": id, "action": action, **arguments}).encode() + b"\n")
        return reply

    def hang_up(self) -> None:
        """The probe ends when its input does, once it has let go of its targets."""
        self._has_hung_up = True
        self._outbox.put(b"")

    def close(self, deadline: float) -> None:
        """After `hang_up`."""
        if self._tool and self._heard_at:
            self._thread.join(max(deadline - time.monotonic(), 0))
        if self._tool:
            self._tool.terminate()

    def give_up(self, how: str) -> None:
        """`how` can follow the node's name."""
        self._fail(self._unreachable(how))

    def _run(self) -> None:
        try:
            with self._dialer.slots:
                tool = self._connect()
            threading.Thread(target=self._write, args=(tool.stdin,), daemon=True).start()
            self._read(tool)
        except FleetprofError as error:
            self._fail(error)
        except OSError as error:
            self.give_up(f"can't be reached: {error}")
        finally:
            if self._tool:
                self._tool.close()
                self._tool.wait(_EXIT_SECONDS)

    def _connect(self) -> ToolProcess:
        route, commands, retries = self.route, list(self.route.commands), _RETRIES
        while commands and not (self._has_hung_up or self._failure):
            self._dialed_at = time.monotonic()
            tool = self._tool = ToolProcess(commands[0], self._check_deadline, may_prompt=route.may_prompt)
            self._started.set()
            if not route.needs_bundle or self._send_bundle(tool):
                return tool
            status = tool.finish()
            tool.close()
            if _TURNED_AWAY.search(tool.stderr) and retries:
                retries -= 1
                time.sleep(0.5)
            elif status == NO_PYTHON or (route.commands[1:] and _NOT_FOUND.search(tool.stderr)):
                del commands[0]
            else:
                raise self._unreachable(f"can't be reached: {last_words(tool.stderr) or f'status {status}'}")
        detail = f"{route.node_id} has no Python 3.10 or later, with ctypes, on PATH or running as that user."
        if python := route.options.get("python"):
            detail = f"{python} on {route.node_id} is not Python 3.10 or later."
        raise ProfilingFailed(ErrorCode.TOOL_MISSING, detail, route.python_remedy)

    def _check_deadline(self) -> None:
        if self._heard_at:
            limit = SILENCE_SECONDS
        elif self.route.may_prompt:
            return
        else:
            limit = _LAGGARD_SECONDS if self._dialer.has_answer else _CONNECT_SECONDS
        if time.monotonic() > (self._heard_at or self._dialed_at) + limit:
            self.give_up(f"didn't answer within {limit:g} s")

    def _send_bundle(self, tool: ToolProcess) -> bool:
        """False if the tool has ended before a Python was ready for it."""
        from fleetprof.cli.reach.bundle import bundle_for, prepare_bundle

        prepare_bundle(with_census=self._dialer.with_census)
        left = _MAX_BANNER_BYTES
        while line := tool.stdout.readline(left):
            word, _, bytecode = line.decode(errors="replace").strip().partition(" ")
            if word == READY:
                self._heard_at, self._dialer.has_answer = time.monotonic(), True
                # If it has gone, reading from it says why.
                with suppress(BrokenPipeError):
                    tool.stdin.write(bundle_for(bytecode, with_census=self._dialer.with_census))
                return True
            if not (left := left - len(line)):
                raise self._unreachable("printed more than 1 MiB before the probe could start")
        return False

    def _write(self, stdin: IO[bytes]) -> None:
        # ValueError is for a pipe that the reading thread has closed.
        with suppress(OSError, ValueError), stdin:
            while True:
                stdin.flush()
                try:
                    if not (line := self._outbox.get(timeout=_PING_SECONDS)):
                        return
                    stdin.write(line)
                except Empty:
                    self.ask("ping")

    def _read(self, tool: ToolProcess) -> None:
        while line := self._next_line(tool.stdout):
            id, _, body = line.partition(b" ")
            with self._lock:
                reply = self._pending.pop(int(id), None) if id.isdigit() and len(id) < 10 else None
            if reply is None:
                raise self._unreachable("sent something that is not a probe's reply")
            reply.set_result(body)
        if not self._has_hung_up:
            tool.finish()
        raise self._unreachable(f"ended the connection: {last_words(tool.stderr) or 'it gave no reason'}")

    def _next_line(self, stdout: IO[bytes]) -> bytes:
        """Empty at the end, also after half a line. On a slow link, each piece shows that the probe lives."""
        line = bytearray()
        while not line.endswith(b"\n"):
            if not (piece := stdout.readline(2**16)):
                return b""
            line += piece
            self._heard_at = time.monotonic()
            if len(line) > MAX_REPLY_BYTES:
                detail = f"{self.route.node_id} sent a reply of more than {MAX_REPLY_BYTES // 2**20} MiB."
                raise ProfilingFailed(ErrorCode.RESULT_TOO_LARGE, detail, "Ask for a shorter duration.")
        return bytes(line)

    def _unreachable(self, how: str) -> FleetprofError:
        remedy = "" if self.greeting.done() else self.route.remedy
        return ProfilingFailed(ErrorCode.HOST_UNREACHABLE, f"{self.route.node_id} {how}.", remedy)

    def _fail(self, error: FleetprofError) -> None:
        with self._lock:
            self._failure = self._failure or error
            waiting, self._pending = self._pending, {}
        for reply in waiting.values():
            reply.set_exception(self._failure)
        self._started.set()
        self._outbox.put(b"")
        if self._tool and not self._has_hung_up:
            self._tool.terminate()
