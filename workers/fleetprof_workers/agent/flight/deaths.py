"""Watches for a recorded process to end, and keeps the unexpected ends until the API has stored them."""

import asyncio
import os
import re
import signal
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime

from fleetprof.model.recorders import ReportedExit
from fleetprof.profile.model import Exit
from fleetprof_workers.agent.linux import cgroups, exits
from fleetprof_workers.agent.process.target import Target

# How a service manager, a terminal or a person asks a program to stop. A handler often exits with 128 + it.
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# For each recorder on this node.
MAX_EXITS, EXITS_WINDOW_SECONDS = 5, 600.0
_MAX_PENDING = 32
_HEARTBEAT_FILE = re.compile(r"/wgunicorn-[^/]+ \(deleted\)$")


class ExitWatch:
    def __init__(self, target: Target, on_exit: Callable[[Exit], None]) -> None:
        self._target, self._on_exit = target, on_exit
        self.groups = cgroups.membership(target.pid)
        # The last two readings. A large process takes a while to die, so the last may count it already.
        self._oom_kills = deque([cgroups.oom_kills(self.groups)], maxlen=2)
        # For a gunicorn worker: its heartbeat file, and its timeout.
        self._heartbeat: tuple[int, float] | None = None
        self._pidfd = exits.open_pidfd(target.pid)
        if self._pidfd is not None and not target.is_alive():
            self.close()
        if self._pidfd is not None:
            asyncio.get_running_loop().add_reader(self._pidfd, self._exited)

    def watch_heartbeat(self, timeout: float) -> None:
        """A sync worker catches the abort for a timeout, and exits with 0. Only its heartbeat tells."""
        pid, is_heartbeat = self._target.pid, _HEARTBEAT_FILE.search
        with suppress(OSError):
            paths = [
                entry.path for entry in list(os.scandir(f"/proc/{pid}/fd")) if is_heartbeat(_link(entry.path))
            ]
            if len(paths) == 1 and not self._heartbeat:
                self._heartbeat = os.open(paths[0], os.O_PATH), timeout

    def poll(self, oom_kills: int | None) -> None:
        if self._pidfd is None and not self._target.is_alive():
            self._exited()
        self._oom_kills.append(oom_kills)

    def close(self) -> None:
        if self._pidfd is not None:
            asyncio.get_running_loop().remove_reader(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None
        if self._heartbeat:
            os.close(self._heartbeat[0])
            self._heartbeat = None

    def _exited(self) -> None:
        target, ended = self._target, Exit(time=datetime.now(UTC))
        status = (
            None if self._pidfd is None else exits.wait_status(self._pidfd, target.pid, target.start_ticks)
        )
        if self._heartbeat and time.time() - os.fstat(self._heartbeat[0]).st_ctime > self._heartbeat[1]:
            ended.missed_timeout = self._heartbeat[1]
        self.close()
        if status is not None and os.WIFSIGNALED(status):
            ended.signal = _signal_name(os.WTERMSIG(status))
            before, after = self._oom_kills[0], cgroups.oom_kills(self.groups)
            ended.oom_killed = ended.signal == "SIGKILL" and before is not None and (after or 0) > before
        elif status is not None:
            ended.code = os.WEXITSTATUS(status)
        self._on_exit(ended)


def _link(path: str) -> str:
    with suppress(OSError):
        return os.readlink(path)
    return ""


def _signal_name(number: int) -> str:
    with suppress(ValueError):
        return signal.Signals(number).name
    return f"signal {number}"


def is_clean(ended: Exit) -> bool:
    was_asked = any(ended.signal == each.name or ended.code == 128 + each for each in _STOP_SIGNALS)
    return (ended.code == 0 or was_asked) and ended.missed_timeout is None


class PendingExits:
    """Each heartbeat repeats them until the API answers that it has queued their profiles."""

    def __init__(self) -> None:
        self.exits: dict[str, ReportedExit] = {}
        # By recorder.
        self.capped: Counter[str] = Counter()
        self._times: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=MAX_EXITS))

    def add(self, reported: ReportedExit) -> bool:
        """False if a crash loop has used up the recorder's allowance."""
        times, now = self._times[reported.recorder], time.monotonic()
        is_looping = len(times) == MAX_EXITS and now - times[0] < EXITS_WINDOW_SECONDS
        if is_looping or len(self.exits) >= _MAX_PENDING:
            self.capped[reported.recorder] += 1
            return False
        times.append(now)
        self.exits[reported.process_key] = reported
        return True

    def remove(self, process_keys: Iterable[str]) -> None:
        for key in process_keys:
            self.exits.pop(key, None)

    def keep_only(self, recorders: set[str]) -> None:
        self.remove([key for key, reported in self.exits.items() if reported.recorder not in recorders])
        for name in self._times.keys() - recorders:
            del self._times[name], self.capped[name]
