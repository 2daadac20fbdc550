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

    from fleetprof_workers.agent.kinds.memory.injected.importer import (
        Hurry,
        Importer,
        import_threading,
        path_of,
        search_paths,
    )

# Outlives a capture: an extension module can be loaded only once.
_STATE = "_fleetprof_memory"
# The longest that the target's exit or fork waits for us to finish starting or stopping.
_PATIENCE_SECONDS = 2.0
_LOG_ERRORS_ONLY = 40
_TOOLS = "memray.reporters.module_tools"
_Module = type(sys)


class Refusal(Exception):
    """Its arguments are a cause that the agent knows, and some text."""


def main(orders: dict[str, Any]) -> None:
    hurry = Hurry()
    agent = None
    try:
        agent = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        agent.settimeout(10)
        agent.connect(orders["address"])
        session = Session(orders, agent)
        try:
            session.start(hurry)
            session.wait()
        finally:
            session.end("asked")
    except BaseException as error:
        cause, text = error.args if isinstance(error, Refusal) else ("error", repr(error))
        _tell(agent, f"failed {cause} {text}")
    finally:
        hurry.end()
        if agent:
            agent.close()


def _tell(agent: _socket.socket | None, message: str) -> None:
    try:
        if agent:
            agent.send(message[:1000].encode(errors="replace"), _socket.MSG_NOSIGNAL)
    except OSError:
        return


def _usage() -> str:
    """The count of small objects, then the process's statm."""
    fd = os.open("/proc/self/statm", os.O_RDONLY)
    try:
        return f"{sys.getallocatedblocks()} {os.read(fd, 200).decode().strip()}"
    finally:
        os.close(fd)


def _state() -> Any:
    if _STATE not in sys.modules:
        state: Any = _Module(_STATE)
        state.modules, state.extensions, state.session = {}, [], None
        sys.modules[_STATE] = state
        atexit.register(lambda: state.session and state.session.end("exit"))
        os.register_at_fork(
            before=lambda: state.session and state.session.wait_until_steady(),
            after_in_child=lambda: state.session and state.session.leave_child(None),
        )
    return sys.modules[_STATE]


class Session:
    def __init__(self, orders: dict[str, Any], agent: _socket.socket) -> None:
        self._orders, self._agent, self._state = orders, agent, _state()
        self._pid = os.getpid()
        self._fds: list[int] = []
        self._lent: dict[str, Any] = {}
        self._extension: Any = None
        self._tracker: Any = None
        self._traced = self._over = False
        # Held while starting or stopping.
        self._lock = _thread.RLock()

    def start(self, hurry: Hurry) -> None:
        command = self._receive()
        with self._lock:
            if self._state.session:
                raise Refusal("busy", "")
            self._state.session = self
            import_threading()
            memray = self._import_memray()
            tracker = self._new_tracker(memray, command)
            self._close_fds()
            if self._over or self._agent_spoke(0):
                raise Refusal("late", "")
            before = _usage()
            # memray's mark. Ending our tracker would end theirs.
            if hasattr(self._extension.threading.Thread, "_name"):
                raise Refusal("tracked", "")
            # Set first, since a start that fails leaves hooks behind too.
            self._tracker = tracker
            tracker.__enter__()
            self._traced = True
            _tell(self._agent, f"started now {before}")
            hurry.end()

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
        state = self._state
        if "memray" not in sys.modules and not state.modules and self._orders["sources"]:
            try:
                self._lent = state.modules = Importer(self._orders["sources"], self._fds[1:]).load()
            except ImportError as error:
                raise Refusal("cannot_load", str(error)) from None
            # Its warnings would go to the target's standard error.
            state.modules["memray"].set_log_level(_LOG_ERRORS_ONLY)
            state.modules["memray._memray"].print_greenlet_warning = lambda: None
        elif "memray" not in sys.modules:
            self._lent = state.modules
            sys.modules.update(self._lent)
        try:
            memray = __import__("memray")
        except ImportError as error:
            raise Refusal("missing", str(error)) from None
        version = str(getattr(memray, "__version__", "?"))
        if not version.startswith(self._orders["series"] + "."):
            raise Refusal("version", version)
        self._extension = extension = memray._memray
        if extension not in state.extensions:
            state.extensions.append(extension)
            # Must run after memray's own handler, before which stopping a tracker hangs the child.
            os.register_at_fork(after_in_child=lambda: state.session and state.session.leave_child(extension))
        return memray

    def _new_tracker(self, memray: Any, command: bytes) -> Any:
        # memray writes sys.argv into the capture. It gets the agent's version, with secrets masked.
        stand_in = _Module("sys")
        vars(stand_in).update(vars(sys), argv=[command.decode(errors="replace")])
        self._extension.sys = stand_in
        # The real one needs typing_extensions, and fails in a worker that can't look into its master's home.
        tools, real_tools = _Module(_TOOLS), sys.modules.get(_TOOLS)
        vars(tools).update(get_python_path_info=search_paths)
        sys.modules[_TOOLS] = tools
        try:
            # Compressing would hold the GIL. Aggregating would leave nothing if the target were killed.
            file = memray.FileDestination(path_of(self._fds[0]), overwrite=True, compress_on_exit=False)
            return memray.Tracker(
                destination=file,
                native_traces=self._orders["native"],
                trace_python_allocators=self._orders["trace_python_allocators"],
            )
        finally:
            self._extension.sys = sys
            del sys.modules[_TOOLS]
            if real_tools:
                sys.modules[_TOOLS] = real_tools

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
        self._over = True
        if os.getpid() != self._pid or not self._lock.acquire(timeout=_PATIENCE_SECONDS):
            return
        try:
            traced, self._traced = self._traced, False
            self._release()
            if traced:
                _tell(self._agent, f"ended {reason} {_usage()}")
        finally:
            self._lock.release()

    def wait_until_steady(self) -> None:
        """A fork in the middle of our imports would leave the child with modules that stay half loaded."""
        if self._lock.acquire(timeout=_PATIENCE_SECONDS):
            self._lock.release()

    def leave_child(self, extension: object) -> None:
        """memray has stopped tracing in the fork, but its hooks would stay, and slow it for good."""
        if extension is self._extension:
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
