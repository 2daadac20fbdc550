"""Listing the node's Python processes. Rules ask every few seconds, so what is slow to learn is kept."""

import asyncio
import os
import re
import threading
import time
from collections.abc import Container
from dataclasses import dataclass

from fleetprof.common.text import plural
from fleetprof.model.codes import WarningCode
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.agent.linux import cgroups, procfs
from fleetprof_workers.agent.preflight import policy
from fleetprof_workers.agent.preflight.permissions import Rights
from fleetprof_workers.agent.process.interpreter import Interpreter, recognise
from fleetprof_workers.agent.process.labels import Heritage, labels_of, with_node_labels
from fleetprof_workers.agent.process.target import Target, user_name
from fleetprof_workers.agent.settings import AgentSettings

# `cpu_share` is measured over a time between these two.
_MIN_CPU_WINDOW_SECONDS = 0.2
_MAX_CPU_WINDOW_SECONDS = 15.0
# What a process loads and which groups it is in settle early, so it is looked at less often as it ages.
_MAX_KEPT_SECONDS = 60.0
_LOOKS_LIKE_PYTHON = re.compile(r"(.*/)?python[\d.]*t?$|gunicorn: |\[celeryd: |ray::")


@dataclass(slots=True)
class _Known:
    """One process running one program."""

    start_ticks: int
    executable: str
    # The agent may not inspect it, and it looks like Python.
    closed: bool = False
    looked_at: float = 0.0
    cpu_when_looked: float | None = None
    interpreter: Interpreter | None = None
    virtual_bytes: int = -1
    kept_until: float = 0.0
    looks: object = None
    # None where the operator's policy hides the process.
    listed: pb.ListedProcess | None = None
    groups: str = ""
    cpu_read_at: float = -_MAX_CPU_WINDOW_SECONDS
    cpu_seconds: float = 0.0
    cpu_share: float | None = None

    def keep(self, stat: procfs.Stat) -> None:
        self.kept_until = time.monotonic() + min(2 * stat.age_seconds, _MAX_KEPT_SECONDS)

    def is_current(self, pid: int, stat: procfs.Stat) -> bool:
        return time.monotonic() < self.kept_until and self.looks == _looks(stat, procfs.arguments(pid))

    def is_unchanged(self, now: float, used: float | None, pids: Container[int]) -> bool:
        """A process that hasn't run for a nanosecond has changed nothing. What others do to it can wait."""
        if used is None or used != self.cpu_when_looked or now - self.looked_at > _MAX_KEPT_SECONDS:
            return False
        parent = self.listed.parent_pid if self.listed else 0
        return not parent or parent in pids

    def note_cpu(self, now: float, used: float | None) -> None:
        window = now - self.cpu_read_at
        if window >= _MIN_CPU_WINDOW_SECONDS and used is not None:
            recent = window < _MAX_CPU_WINDOW_SECONDS
            self.cpu_share = round((used - self.cpu_seconds) / window, 4) if recent else None
            self.cpu_read_at, self.cpu_seconds = now, used


class Discovery:
    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._known: dict[int, _Known] = {}
        # The first keeps waiting callers out of the thread pool; the second outlasts a cancelled caller.
        self._turn = asyncio.Lock()
        self._scanning = threading.Lock()

    async def list_processes(self, *, measure_cpu: bool) -> pb.ListProcessesReply:
        reply = await self._scan_in_thread()
        if measure_cpu and not all(process.HasField("cpu_share") for process in reply.processes):
            await asyncio.sleep(_MIN_CPU_WINDOW_SECONDS)
            reply = await self._scan_in_thread()
        return reply

    async def _scan_in_thread(self) -> pb.ListProcessesReply:
        async with self._turn:
            return await asyncio.to_thread(self.scan)

    def scan(self) -> pb.ListProcessesReply:
        reply = pb.ListProcessesReply()
        memory = cgroups.MemoryReader(cgroups.memory_mount())
        family: dict[int, Heritage | None] = {}
        closed = 0
        with self._scanning:
            before, self._known = self._known, {}
            pids = dict.fromkeys(procfs.pids())
            for pid in pids:
                now, used, known = time.monotonic(), procfs.cpu_seconds(pid), before.get(pid)
                if not (known and known.is_unchanged(now, used, pids)):
                    known = self._look_at(pid, known, family)
                    if known is None:
                        continue
                    known.looked_at, known.cpu_when_looked = now, used
                self._known[pid] = known
                closed += known.closed
                if known.listed:
                    known.note_cpu(now, used)
                    listed = reply.processes.add()
                    listed.CopyFrom(known.listed)
                    listed.memory_limit_bytes, listed.memory_used_bytes = memory.of(known.groups)
                    if known.cpu_share is not None:
                        listed.cpu_share = known.cpu_share
        if closed:
            reply.warnings.add(code=WarningCode.PROCESSES_UNREADABLE, detail=_unreadable(closed))
        return reply

    def _look_at(self, pid: int, known: _Known | None, family: dict[int, Heritage | None]) -> _Known | None:
        stat = procfs.stat(pid)
        if stat is None or stat.is_dead:
            return None
        if stat.is_kernel_thread:
            return _Known(stat.start_ticks, "")
        try:
            if not (known and known.interpreter and known.is_current(pid, stat)):
                known = _recognised(pid, stat, known)
                if known.interpreter:
                    self._describe(pid, stat, known, family)
        except PermissionError:
            return _Known(stat.start_ticks, "", closed=self._is_missed(pid, stat))
        except OSError:
            return None
        if known.listed:
            known.listed.cpu_seconds, known.listed.rss_bytes = stat.cpu_seconds, stat.rss_bytes
        return known

    def _is_missed(self, pid: int, stat: procfs.Stat) -> bool:
        """Of a process that the agent may not inspect, only the command line is there to go by."""
        try:
            target = _target(pid, stat, None)
        except OSError:
            return False
        return bool(_LOOKS_LIKE_PYTHON.match(target.arguments[0])) and policy.allows(self._settings, target)

    def _describe(
        self, pid: int, stat: procfs.Stat, known: _Known, family: dict[int, Heritage | None]
    ) -> None:
        target = _target(pid, stat, known.interpreter)
        known.looks, known.listed = _looks(stat, target.arguments), None
        known.keep(stat)
        if not policy.allows(self._settings, target):
            return
        # A bare `python` shows its version only once it has loaded a library.
        if known.interpreter and not known.interpreter.version:
            known.interpreter = recognise(pid) or known.interpreter
        known.groups = cgroups.membership(pid)
        known.listed = pb.ListedProcess(
            pid=pid,
            parent_pid=stat.parent,
            process_key=str(target.key),
            user=user_name(target.uid),
            command=target.command,
            python=known.interpreter.version_text if known.interpreter else "",
            labels=with_node_labels(labels_of(pid, family), self._settings.labels),
            started_at=round(time.time() - stat.age_seconds, 2),
            in_agent_namespace=target.shares_namespace("pid"),
        )


def _unreadable(count: int) -> str:
    if Rights.current().may_trace_any:
        cause = "a security policy or a user namespace keeps the agent out"
    else:
        cause = "the agent would need root, or CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    return f"{plural(count, 'process')} that may be Python can't be listed: {cause}."


def _looks(stat: procfs.Stat, arguments: list[str]) -> object:
    """Changes with a new title, program or parent."""
    return (stat.start_ticks, stat.name, stat.parent, stat.is_fork, hash(tuple(arguments)))


def _recognised(pid: int, stat: procfs.Stat, known: _Known | None) -> _Known:
    executable = os.readlink(f"/proc/{pid}/exe")
    if known is None or (known.start_ticks, known.executable) != (stat.start_ticks, executable):
        known = _Known(stat.start_ticks, executable)
    # A program can load Python later, as uWSGI does with its plugin.
    grew = known.virtual_bytes != stat.virtual_bytes
    if not known.interpreter and grew and time.monotonic() >= known.kept_until:
        known.interpreter, known.virtual_bytes = recognise(pid), stat.virtual_bytes
        known.keep(stat)
    return known


def _target(pid: int, stat: procfs.Stat, interpreter: Interpreter | None) -> Target:
    # The folder, unlike the files in it, always belongs to the process's effective user.
    uid = os.stat(f"/proc/{pid}").st_uid
    return Target(pid, stat.start_ticks, uid, procfs.arguments(pid), interpreter)
