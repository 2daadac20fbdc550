"""The target's side of one capture.

It never prints or raises, and does nothing if the agent has gone before it starts. It ends when the duration
is over, when the agent disconnects or dies, or when the target exits.

It uses `_socket` and `_thread`, because gevent and eventlet patch `socket` and `threading`.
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

    from fleetprof_workers.probe.kinds.memory.injected.importer import (
        FastSwitching,
        Importer,
        import_threading,
        path_of,
        search_paths,
    )

# The module that keeps state between captures, because an extension module can be loaded only once. Handlers
# that an earlier agent version registered may use it, so keep its attributes and the methods that they call.
_STATE = "_fleetprof_memory"
# The longest that the target's exit or fork waits for us to finish starting or stopping.
_LOCK_TIMEOUT_SECONDS = 2.0
_LOG_ERRORS_ONLY = 40
_TOOLS = "memray.reporters.module_tools"
_Module = type(sys)


class StartError(Exception):
    """Its arguments are a cause, which `injection._FAILURES` turns into a message, and a detail."""


def main(request: dict[str, Any]) -> None:
    fast_switching = FastSwitching()
    agent = None
    try:
        agent = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        agent.settimeout(10)
        agent.connect(request["address"])
        session = TraceSession(request, agent)
        try:
            session.start(fast_switching)
            session.wait()
        finally:
            session.end("requested")
    except ModuleNotFoundError as error:
        _send(agent, f"failed no_module {error.name}")
    except BaseException as error:
        cause, text = error.args if isinstance(error, StartError) else ("error", repr(error))
        _send(agent, f"failed {cause} {text}")
    finally:
        fast_switching.end()
        if agent:
            agent.close()


def _send(agent: _socket.socket | None, message: str) -> None:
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


class TraceSession:
    def __init__(self, request: dict[str, Any], agent: _socket.socket) -> None:
        self._request, self._agent, self._state = request, agent, _state()
        self._pid = os.getpid()
        self._fds: list[int] = []
        self._added_modules: dict[str, Any] = {}
        self._extension: Any = None
        self._tracker: Any = None
        self._traced = self._ended = False
        # Held while starting or stopping.
        self._lock = _thread.RLock()

    def start(self, fast_switching: FastSwitching) -> None:
        command = self._receive()
        with self._lock:
            if self._state.session:
                raise StartError("busy", "")
            self._state.session = self
            import_threading()
            memray = self._import_memray()
            tracker = self._new_tracker(memray, command)
            self._close_fds()
            if self._ended or self._agent_disconnected(0):
                raise StartError("late", "")
            before = _usage()
            # memray sets this while it traces. Stopping our tracker would also end the target's own.
            if hasattr(self._extension.threading.Thread, "_name"):
                raise StartError("tracked", "")
            # Set first, because a failed start also leaves hooks that must be removed.
            self._tracker = tracker
            self._enter_without_thread_names(tracker)
            self._traced = True
            _send(self._agent, f"started now {before}")
            fast_switching.end()

    def _receive(self) -> bytes:
        """Receives the capture file, then memray's libraries. An impostor could not send these same files."""
        expected = self._request["files"]
        command, controls, _, _ = self._agent.recvmsg(
            4096, _socket.CMSG_SPACE(4 * len(expected)), _socket.MSG_CMSG_CLOEXEC
        )
        self._fds = [fd for _, _, data in controls for fd in memoryview(data).cast("i")]
        if [(found.st_dev, found.st_ino) for found in map(os.fstat, self._fds)] != expected:
            raise StartError("error", "it couldn't receive the agent's files, and may have too many open")
        return command

    def _import_memray(self) -> Any:
        state = self._state
        if "memray" not in sys.modules and not state.modules and self._request["sources"]:
            try:
                self._added_modules = state.modules = Importer(self._request["sources"], self._fds[1:]).load()
            except ModuleNotFoundError:
                raise
            except ImportError as error:
                raise StartError("cannot_load", str(error)) from None
            # memray's warnings would go to the target's standard error.
            state.modules["memray"].set_log_level(_LOG_ERRORS_ONLY)
            state.modules["memray._memray"].print_greenlet_warning = lambda: None
        elif "memray" not in sys.modules:
            self._added_modules = state.modules
            sys.modules.update(self._added_modules)
        try:
            memray = __import__("memray")
        except ImportError as error:
            raise StartError("missing", str(error)) from None
        version = str(getattr(memray, "__version__", "?"))
        if not version.startswith(self._request["series"] + "."):
            raise StartError("version", version)
        self._extension = extension = memray._memray
        if extension not in state.extensions:
            state.extensions.append(extension)
            # This must run after memray's own fork handler. Stopping a tracker before that hangs the child.
            os.register_at_fork(after_in_child=lambda: state.session and state.session.leave_child(extension))
        return memray

    def _new_tracker(self, memray: Any, command: bytes) -> Any:
        # memray writes sys.argv into the capture. Give it the agent's copy, in which secrets are masked.
        fake_sys = _Module("sys")
        vars(fake_sys).update(vars(sys), argv=[command.decode(errors="replace")])
        self._extension.sys = fake_sys
        # The real module needs typing_extensions, and fails in a worker that can't read its master's home.
        tools, real_tools = _Module(_TOOLS), sys.modules.get(_TOOLS)
        vars(tools).update(get_python_path_info=search_paths)
        sys.modules[_TOOLS] = tools
        try:
            # Compressing would hold the GIL. Aggregating would leave nothing if the target were killed.
            file = memray.FileDestination(path_of(self._fds[0]), overwrite=True, compress_on_exit=False)
            return memray.Tracker(
                destination=file,
                native_traces=self._request["native"],
                trace_python_allocators=self._request["trace_python_allocators"],
            )
        finally:
            self._extension.sys = sys
            del sys.modules[_TOOLS]
            if real_tools:
                sys.modules[_TOOLS] = real_tools

    def _enter_without_thread_names(self, tracker: Any) -> None:
        """memray would write the names of new threads into the raw capture, where they can't be masked."""
        real = self._extension.ThreadNameInterceptor
        self._extension.ThreadNameInterceptor = lambda attribute, _: real(attribute, lambda *_: None)
        try:
            tracker.__enter__()
        finally:
            self._extension.ThreadNameInterceptor = real

    def _agent_disconnected(self, timeout: float) -> bool:
        """Waits up to `timeout`. The agent sends nothing more, so any event means that it disconnected."""
        self._agent.settimeout(timeout)
        try:
            self._agent.recv(1)
        except (BlockingIOError, _socket.timeout):
            return False
        except OSError:
            pass
        return True

    def wait(self) -> None:
        self.end("requested" if self._agent_disconnected(self._request["duration"]) else "time")

    def end(self, reason: str) -> None:
        self._ended = True
        if os.getpid() != self._pid or not self._lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS):
            return
        try:
            traced, self._traced = self._traced, False
            self._release()
            if traced:
                _send(self._agent, f"ended {reason} {_usage()}")
        finally:
            self._lock.release()

    def wait_until_steady(self) -> None:
        """Runs before a fork. A fork during our imports would leave the child with half-loaded modules."""
        if self._lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS):
            self._lock.release()

    def leave_child(self, extension: object) -> None:
        """Runs in a forked child. memray stops tracing there, but its hooks would stay and slow the child."""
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
            for name, module in self._added_modules.items():
                if sys.modules.get(name) is module:
                    del sys.modules[name]
            self._added_modules = {}
            if self._state.session is self:
                self._state.session = None

    def _close_fds(self) -> None:
        while self._fds:
            os.close(self._fds.pop())
