"""Watches for a recorded process to end, and reads what the kernel says of that end."""

import asyncio
import os
import re
import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from fleetprof.profile.process_exit import Exit
from fleetprof_workers.probe.linux import cgroups, exits, procfs
from fleetprof_workers.probe.process.sources import Sources
from fleetprof_workers.probe.process.target import TargetProcess

_HEARTBEAT_FILE = re.compile(r"/wgunicorn-[^/]+ \(deleted\)$")

# By their files, the nearest first. The first is that of the process's own cgroup, if it is known.
OomCounts = dict[str, cgroups.OomCount]
ReadCounter = Callable[[str], cgroups.OomCount | None]
_NO_COUNT = cgroups.OomCount(inode=0, kills=0)


class OomKills(NamedTuple):
    """New kills, and the file that counted them."""

    counter: str
    number: int
    # The counter is that of the process's own cgroup.
    is_own: bool = True
    # Otherwise, the counters below it that remain, with their inodes. `number` is without their kills.
    survivors: frozenset[tuple[str, int]] = frozenset()


def oom_kills_since(before: OomCounts) -> OomKills | None:
    """The nearest counter that is still there decides."""
    for depth, (path, earlier) in enumerate(before.items()):
        if (now := cgroups.read_oom_counter(path)) and now.inode == earlier.inode:
            number, is_own = now.kills - earlier.kills, not depth and path != cgroups.NODE_OOM_COUNTER
            below, had = cgroups.oom_counts_below(path) if number and not is_own else {}, dict(earlier.below)
            number -= sum(each.kills - had.get(each.inode, 0) for each in below.values())
            survivors = frozenset((file, each.inode) for file, each in below.items())
            return OomKills(path, number, is_own, survivors) if number > 0 else None
    return None


class SigtermHandler(NamedTuple):
    """A process that has one may exit with 0 from anywhere. Its sources can't be opened once it has gone."""

    sources: Sources


class ExitWatch:
    def __init__(self, target: TargetProcess, on_exit: Callable[[Exit], None]) -> None:
        self._target, self._on_exit = target, on_exit
        self._groups, self._counters = "", list[str]()
        # The last two readings, since the last may have been taken just after the kill.
        self._oom_counts = deque[OomCounts](maxlen=2)
        self._count_oom_kills(cgroups.read_oom_counter)
        self.handler: SigtermHandler | None = None
        # For a gunicorn worker: its heartbeat file, and its timeout.
        self._heartbeat: tuple[int, float] | None = None
        self._pidfd = exits.open_pidfd(target.pid)
        if self._pidfd is not None and not target.is_alive():
            self.close()
        if self._pidfd is not None:
            asyncio.get_running_loop().add_reader(self._pidfd, self._exited)

    @property
    def oom_counts(self) -> OomCounts:
        """The counts from before the process could have been killed."""
        return self._oom_counts[0] if self._oom_counts else {}

    def watch_heartbeat(self, timeout: float) -> None:
        """A sync worker catches the abort for a timeout, and exits with 0. Only its heartbeat tells."""
        pid = self._target.pid
        with suppress(OSError):
            fds = map(int, os.listdir(f"/proc/{pid}/fd"))
            found = [fd for fd in fds if _HEARTBEAT_FILE.search(procfs.link(pid, fd))]
            if len(found) == 1 and not self._heartbeat:
                self._heartbeat = os.open(f"/proc/{pid}/fd/{found[0]}", os.O_PATH), timeout

    def poll(self, read_counter: ReadCounter) -> None:
        if self._pidfd is None and not self._target.is_alive():
            self._exited()
        else:
            self._count_oom_kills(read_counter)
            # Once seen, the handler is remembered, since Python removes its handlers as it shuts down.
            if not self.handler and signal.SIGTERM in procfs.signals(self._target.pid, "SigCgt"):
                self.handler = SigtermHandler(Sources(self._target))

    def close(self) -> None:
        if self._pidfd is not None:
            asyncio.get_running_loop().remove_reader(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None
        if self._heartbeat:
            os.close(self._heartbeat[0])
            self._heartbeat = None

    def _count_oom_kills(self, read_counter: ReadCounter) -> None:
        groups, counters = cgroups.membership(self._target.pid), self._counters
        if has_moved := groups != self._groups:
            counters = cgroups.oom_counters(groups, cgroups.mount_of("memory"))
        counts = {path: read_counter(path) or _NO_COUNT for path in counters}
        # A large process can take many seconds to die, and its own kill has been counted by then.
        if counts != self.oom_counts and is_dying(self._target):
            return
        if has_moved:
            self._groups, self._counters = groups, counters
            self._oom_counts.clear()
        self._oom_counts.append(counts)

    def _exited(self) -> None:
        target, ended = self._target, Exit(time=datetime.now(UTC))
        status = None
        if self._pidfd is not None:
            status = exits.wait_status(self._pidfd, target.pid, target.start_ticks)
        if self._heartbeat and time.time() - os.fstat(self._heartbeat[0]).st_ctime > self._heartbeat[1]:
            ended.missed_timeout = self._heartbeat[1]
        self.close()
        if status is not None and os.WIFSIGNALED(status):
            ended.signal = _signal_name(os.WTERMSIG(status))
        elif status is not None:
            ended.code = os.WEXITSTATUS(status)
        self._on_exit(ended)


def is_dying(target: TargetProcess) -> bool:
    """Also True once it is dead. A process loses its memory first."""
    stat = procfs.stat(target.pid)
    return stat is None or stat.start_ticks != target.start_ticks or not stat.rss_bytes


def _signal_name(number: int) -> str:
    with suppress(ValueError):
        return signal.Signals(number).name
    return f"signal {number}"
