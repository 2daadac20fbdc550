"""Starting a command so that it can be profiled from its first line, without root."""

import math
import os
import secrets
import select
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from fleetprof.cli.output import terminal
from fleetprof.cli.signals import Terminated
from fleetprof.client.errors import invalid_request
from fleetprof.common.errors import FleetprofError, ProfilingFailed
from fleetprof.common.linux import READER_NAME, allow_profiling
from fleetprof.common.process_key import key_of
from fleetprof.common.python_files import EXTENSION, LIBRARY
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import TRACED_KINDS

_BOOTSTRAP = Path(__file__).parents[1] / "bootstrap"
# A Python that hasn't connected to us by this age never will: -I, -E and -S skip our sitecustomize.
_SILENT_PYTHON_SECONDS = 0.5
_NOTE_WAIT_SECONDS = 3.0
_ATTACH_SECONDS = 10.0
_END_SECONDS = 5.0


def profilable_environment() -> dict[str, str]:
    paths = [str(_BOOTSTRAP), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def cannot_run(command: Sequence[str], error: OSError) -> FleetprofError:
    remedy = "Check its name and PATH."
    if " " in command[0]:
        remedy = "Give the command as separate words, without quotes around it."
    elif "=" in command[0]:
        remedy = "To set a variable, put `env` before it."
    elif command[0].endswith(".py"):
        remedy = f"Perhaps `python {command[0]}`?"
    return invalid_request(f"`{command[0]}` can't be run: {error.strerror}.", remedy)


class LaunchedCommand:
    """A command whose first Python process waits at its start until `release`."""

    def __init__(self, command: Sequence[str], *, redirect_stdout: bool) -> None:
        self._name = command[0]
        # While this is false, only SIGTERM makes us end the command: our own failure must not lose its work.
        self.end_on_exit = False
        address = f"fleetprof-{secrets.token_hex(12)}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._held_connection: socket.socket | None = None
        self._listener.bind("\0" + address)
        self._listener.listen()
        try:
            self._process = subprocess.Popen(
                command,
                env={**profilable_environment(), "FLEETPROF_HOLD": address},
                stdout=sys.stderr if redirect_stdout else None,
                preexec_fn=allow_profiling,
            )
        except OSError as error:
            self._listener.close()
            raise cannot_run(command, error) from error
        self._pid = 0
        # The command, and its Python, which may outlive a launcher that started it in the background.
        self._roots = [psutil.Process(self._process.pid)]

    def find_python(self, *, whole_tree: bool) -> str:
        """Waits for the first Python process, which may be behind a shell or `uv run`.

        Returns its process_key. With `whole_tree` it returns the key of the command itself, so that the
        capture also covers a script's later steps.
        """
        seen: dict[int, float] = {}
        note_at = time.monotonic() + _NOTE_WAIT_SECONDS
        while self._process.poll() is None and not self._pid:
            if time.monotonic() > note_at:
                note_at = math.inf
                terminal.note(f"No Python has been seen in `{self._name}` yet. Waiting for one.")
            processes = self._processes()
            if select.select([self._listener], [], [], 0.05)[0]:
                connection, _ = self._listener.accept()
                pid, _, _ = struct.unpack(
                    "3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                )
                # Anyone on this machine can connect to the socket.
                if any(process.pid == pid for process in self._processes()):
                    self._held_connection, self._pid = connection, pid
                else:
                    connection.close()
                continue
            for process in filter(_is_python, processes):
                if time.monotonic() - seen.setdefault(process.pid, time.monotonic()) > _SILENT_PYTHON_SECONDS:
                    self._pid = self._pid or process.pid
        self._listener.close()
        with suppress(OSError, psutil.Error):
            self._roots.append(psutil.Process(self._pid))
            return str(
                key_of(self._process.pid if whole_tree and self._process.poll() is None else self._pid)
            )
        raise ProfilingFailed(
            ErrorCode.NOT_PYTHON,
            f"`{self._name}` ended with status {self._process.wait()} before any Python was seen in it.",
            "Give a command that runs Python, such as `-- python app.py`.",
        )

    def release_when_attached(self, kind: str, has_ended: Callable[[], bool]) -> None:
        """The record doesn't say when sampling begins, so this looks for the profiler in /proc.

        If the capture fails first, the command is not released, since a partial run could do harm.
        """
        deadline = time.monotonic() + _ATTACH_SECONDS
        attached = _is_traced_by_memray if kind in TRACED_KINDS else _is_sampled
        while self._held_connection and time.monotonic() < deadline and not attached(self._pid):
            if has_ended():
                return
            time.sleep(0.01)
        self.release()

    def release(self) -> None:
        if self._held_connection:
            self._held_connection.close()
            self._held_connection = None

    def runs_for(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._process.poll() is None or any(map(_is_alive, self._roots)):
            if time.monotonic() >= deadline:
                return True
            time.sleep(0.02)
        return False

    def _processes(self) -> list[psutil.Process]:
        processes: list[psutil.Process] = []
        for root in filter(_is_alive, self._roots):
            with suppress(psutil.Error):
                processes += [
                    process for process in (root, *root.children(recursive=True)) if process not in processes
                ]
        return processes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._listener.close()
        if self._held_connection:
            terminal.note("The command was ended before it ran any of its own code.")
            self._end()
            self.release()
        elif (kind is Terminated or self.end_on_exit) and self.runs_for(0.5):
            hint = " With --keep-running it would go on." if self.end_on_exit else ""
            terminal.note(f"Ending the command.{hint}")
            self._end()
        else:
            self._wait()

    def _wait(self) -> None:
        try:
            if self.runs_for(1):
                terminal.note("The capture is over. Waiting for the command to end.")
                self.runs_for(math.inf)
        except (KeyboardInterrupt, Terminated):
            self._end()
            raise
        if self._process.returncode:
            terminal.note(f"The command ended with status {self._process.returncode}.", "yellow")

    def _end(self) -> None:
        processes = self._processes()
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.Error):
                    end(process)
            deadline = time.monotonic() + _END_SECONDS
            while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
                time.sleep(0.02)
        self._process.poll()


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _is_python(process: psutil.Process) -> bool:
    """A frozen program, or a server such as uWSGI, shows it only by the libraries that it has loaded."""
    with suppress(psutil.Error, OSError):
        if os.path.basename(process.exe()).startswith("python"):
            return True
        mapped = Path(f"/proc/{process.pid}/maps").read_text(errors="replace")
        return bool(LIBRARY.search(mapped) or EXTENSION.search(mapped))
    return False


def _is_sampled(pid: int) -> bool:
    """When sampling begins, our reader puts the pid in its name, and py-spy installs a SIGINT handler."""
    for process in psutil.process_iter(["name"]):
        if process.info["name"] == f"{READER_NAME}{pid}":
            return True
        with suppress(psutil.Error, OSError):
            if process.info["name"] == "py-spy" and {"record", str(pid)} <= set(process.cmdline()):
                status = Path(f"/proc/{process.pid}/status").read_text()
                return bool(int(status.partition("SigCgt:")[2].split()[0], 16) & 2)
    return False


def _is_traced_by_memray(pid: int) -> bool:
    """memray's tracker maps an unlinked capture file, and starts a thread beside the one we inject."""
    with suppress(psutil.Error, OSError):
        lines = Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines()
        mapped = any(line.split()[1] == "-w-s" and line.endswith("(deleted)") for line in lines)
        return mapped and psutil.Process(pid).num_threads() > 2
    return False
