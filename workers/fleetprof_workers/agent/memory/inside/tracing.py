"""One capture, as the target sees it.

It prints nothing, raises nothing, and does nothing at all unless the agent is still there when it starts.
It ends when its time is up, when the agent hangs up or dies, or when the target exits.

It uses `_socket` and `_thread`, since gevent and eventlet replace what is built on them.
"""

from __future__ import annotations

import _socket
import _thread
import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from fleetprof_workers.agent.memory.inside.loading import Importer, import_threading, path_of

# Outlives a capture: an extension module can be loaded only once.
_STATE = "_fleetprof_memory"
_EXTENSION = "memray._memray"
# Every file that an import opens gives up the GIL, and a busy thread then keeps it for a whole interval.
_LOADING_SWITCH_SECONDS = 0.0001
_Module = type(sys)


class Refusal(Exception):
    """Its arguments are a cause that the agent knows, and some text."""


def main(orders: dict[str, Any]) -> None:
    interval = sys.getswitchinterval()
    sys.setswitchinterval(min(interval, _LOADING_SWITCH_SECONDS))
    shortened = sys.getswitchinterval()

    def restore_interval() -> None:
        if sys.getswitchinterval() == shortened != interval:
            # It is kept in whole microseconds, rounded down.
            sys.setswitchinterval(interval + 1e-7)

    agent = None
    try:
        agent = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        agent.settimeout(10)
        agent.connect(orders["address"])
        session = Session(orders, agent)
        try:
            session.start()
            restore_interval()
            session.wait()
        finally:
            session.end("asked")
    except BaseException as error:
        cause, text = error.args if isinstance(error, Refusal) else ("error", repr(error))
        _tell(agent, f"failed {cause} {text}")
    finally:
        restore_interval()
        if agent:
            agent.close()


def _tell(agent: _socket.socket | None, message: str) -> None:
    try:
        if agent:
            agent.send(message[:1000].encode(errors="replace"), _socket.MSG_NOSIGNAL)
    except OSError:
        return


def _state() -> Any:
    if _STATE not in sys.modules:
        state: Any = _Module(_STATE)
        state.modules, state.session = {}, None
        sys.modules[_STATE] = state
        atexit.register(lambda: state.session and state.session.end("exit"))
        os.register_at_fork(after_in_child=lambda: state.session and state.session.leave_child())
    return sys.modules[_STATE]


class Session:
    def __init__(self, orders: dict[str, Any], agent: _socket.socket) -> None:
        self._orders, self._agent, self._state = orders, agent, _state()
        self._fds: list[int] = []
        self._lent: dict[str, Any] = {}
        self._tracker: Any = None
        self._objects_before = 0
        self._over = False
        # Between this thread and the one that runs the exit handlers.
        self._lock = _thread.RLock()

    def start(self) -> None:
        command = self._receive()
        if self._state.session:
            raise Refusal("busy", "")
        self._state.session = self
        import_threading()
        memray = self._import_memray()
        with self._lock:
            if self._over or self._agent_spoke(0):
                raise Refusal("late", "")
            tracker = self._new_tracker(memray, command)
            self._close_fds()
            objects = sys.getallocatedblocks()
            try:
                tracker.__enter__()
            except RuntimeError as error:
                raise Refusal("tracked", str(error)) from None
            self._tracker, self._objects_before = tracker, objects
        _tell(self._agent, "started")

    def _receive(self) -> bytes:
        """The capture file, then memray's libraries. Whoever else took the address can't have these files."""
        expected = self._orders["files"]
        command, controls, _, _ = self._agent.recvmsg(
            4096, _socket.CMSG_SPACE(4 * len(expected)), _socket.MSG_CMSG_CLOEXEC
        )
        self._fds = [fd for _, _, data in controls for fd in memoryview(data).cast("i")]
        if [(found.st_dev, found.st_ino) for found in map(os.fstat, self._fds)] != expected:
            raise Refusal("error", "it couldn't take the agent's files, and may have too many open")
        return command

    def _import_memray(self) -> Any:
        if "memray" not in sys.modules and self._state.modules:
            self._lent = self._state.modules
            sys.modules.update(self._lent)
        elif "memray" not in sys.modules and self._orders["sources"]:
            self._lent = self._state.modules = Importer(self._orders["sources"], self._fds[1:]).load()
        try:
            memray = __import__("memray")
        except ImportError as error:
            raise Refusal("missing", str(error)) from None
        version = str(getattr(memray, "__version__", "?"))
        if not version.startswith(self._orders["series"] + "."):
            raise Refusal("version", version)
        return memray

    def _new_tracker(self, memray: Any, command: bytes) -> Any:
        # memray writes sys.argv into the capture. It gets the agent's version, with secrets masked.
        extension: Any = sys.modules[_EXTENSION]
        stand_in: Any = _Module("sys")
        vars(stand_in).update(vars(sys), argv=[command.decode(errors="replace")])
        extension.sys = stand_in
        try:
            # Compressing would hold the GIL. Aggregating would leave nothing if the target were killed.
            file = memray.FileDestination(path_of(self._fds[0]), overwrite=True, compress_on_exit=False)
            return memray.Tracker(
                destination=file,
                native_traces=self._orders["native"],
                trace_python_allocators=self._orders["trace_python_allocators"],
            )
        finally:
            extension.sys = sys

    def _agent_spoke(self, timeout: float) -> bool:
        """All that it ever says is that it has hung up."""
        self._agent.settimeout(timeout)
        try:
            self._agent.recv(1)
        except (BlockingIOError, _socket.timeout):
            return False
        except OSError:
            pass
        return True

    def wait(self) -> None:
        self.end("asked" if self._agent_spoke(self._orders["duration"]) else "time")

    def end(self, reason: str) -> None:
        with self._lock:
            traced = self._tracker is not None
            self._over = True
            self._release()
            if traced:
                _tell(self._agent, f"ended {reason} {sys.getallocatedblocks() - self._objects_before}")

    def leave_child(self) -> None:
        """memray has stopped tracing in the fork, but its hooks would stay, and slow it for good."""
        self._lock, self._over = _thread.RLock(), True
        self._release()
        self._agent.close()

    def _release(self) -> None:
        tracker, self._tracker = self._tracker, None
        try:
            if tracker is not None:
                tracker.__exit__(None, None, None)
        finally:
            self._close_fds()
            # So that the target's own `import memray` finds what it would have found without us.
            for name, module in self._lent.items():
                if sys.modules.get(name) is module:
                    del sys.modules[name]
            self._lent = {}
            if self._state.session is self:
                self._state.session = None

    def _close_fds(self) -> None:
        while self._fds:
            os.close(self._fds.pop())
