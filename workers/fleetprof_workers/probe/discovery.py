"""The list of the node's Python processes. Rules request it every few seconds, so slow reads are cached."""

import asyncio
import os
import re
import threading
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from fleetprof.common.linux import READER_NAME
from fleetprof.model.probe import DeniedProcess, ListedProcess, NodeListing
from fleetprof.model.selection import Term
from fleetprof_workers.probe.linux import cgroups, procfs
from fleetprof_workers.probe.linux.users import user_name
from fleetprof_workers.probe.preflight import policy
from fleetprof_workers.probe.preflight.readable_names import give_readable_name
from fleetprof_workers.probe.process.interpreter import Interpreter, build_suffix, recognise
from fleetprof_workers.probe.process.labels import LabelInputs, labels_of, with_node_labels
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.settings import ProbeSettings

# The shortest and longest interval over which `cpu_share` is measured.
_MIN_CPU_WINDOW_SECONDS = 0.2
_MAX_CPU_WINDOW_SECONDS = 15.0
# A process's libraries and cgroups change mostly at its start, so it is cached for twice its age, up to this.
_MAX_CACHE_SECONDS = 60.0
_LOOKS_LIKE_PYTHON = re.compile(r"(.*/)?python[\d.]*t?$|gunicorn: |\[celeryd: |ray::")


@dataclass(slots=True)
class _CachedProcess:
    """What earlier scans found out about a process. After an exec, the process gets a new entry."""

    start_ticks: int
    executable: str
    # Set if the command line looks like Python, but the process may not be inspected.
    denied: DeniedProcess | None = None
    inspected_at: float = 0.0
    cpu_when_inspected: float | None = None
    interpreter: Interpreter | None = None
    virtual_bytes: int = -1
    expires_at: float = 0.0
    fingerprint: object = None
    # None where the operator's policy hides the process.
    listed: ListedProcess | None = None
    target: TargetProcess | None = None
    groups: str = ""
    cpu_read_at: float = -_MAX_CPU_WINDOW_SECONDS
    cpu_seconds: float = 0.0
    cpu_share: float | None = None

    def renew(self, stat: procfs.Stat) -> None:
        self.expires_at = time.monotonic() + min(2 * stat.age_seconds, _MAX_CACHE_SECONDS)

    def is_current(self, pid: int, stat: procfs.Stat) -> bool:
        is_fresh = time.monotonic() < self.expires_at
        return is_fresh and self.fingerprint == _fingerprint(stat, procfs.arguments(pid))

    def is_unchanged(self, now: float, cpu_seconds: float | None, pids: Container[int]) -> bool:
        """A process that has used no CPU can't have changed itself. Changes from outside are seen later."""
        is_idle = cpu_seconds is not None and cpu_seconds == self.cpu_when_inspected
        if not is_idle or now - self.inspected_at > _MAX_CACHE_SECONDS:
            return False
        parent = self.listed.parent_pid if self.listed else 0
        return not parent or parent in pids

    def update_cpu_share(self, now: float, cpu_seconds: float | None) -> None:
        window = now - self.cpu_read_at
        if window >= _MIN_CPU_WINDOW_SECONDS and cpu_seconds is not None:
            recent = window < _MAX_CPU_WINDOW_SECONDS
            self.cpu_share = round((cpu_seconds - self.cpu_seconds) / window, 4) if recent else None
            self.cpu_read_at, self.cpu_seconds = now, cpu_seconds


class Discovery:
    def __init__(self, settings: ProbeSettings) -> None:
        self._settings = settings
        self._cache: dict[int, _CachedProcess] = {}
        # Callers wait here, so that they don't fill the thread pool.
        self._scan_queue = asyncio.Lock()
        # A cancelled caller leaves the queue while its thread is still scanning.
        self._scan_lock = threading.Lock()

    async def list_processes(self, terms: Sequence[Term], *, measure_cpu: bool) -> NodeListing:
        reply = await self._scan_in_thread(terms)
        if measure_cpu and not all(process.cpu_share is not None for process in reply.processes):
            await asyncio.sleep(_MIN_CPU_WINDOW_SECONDS)
            reply = await self._scan_in_thread(terms)
        return reply

    async def _scan_in_thread(self, terms: Sequence[Term]) -> NodeListing:
        async with self._scan_queue:
            return await asyncio.to_thread(self.scan, terms)

    def scan(self, terms: Sequence[Term] = ()) -> NodeListing:
        reply = NodeListing()
        memory = cgroups.MemoryReader(cgroups.mount_of("memory"))
        label_cache: dict[int, LabelInputs | None] = {}
        with self._scan_lock:
            before, self._cache = self._cache, {}
            pids = dict.fromkeys(procfs.pids())
            for pid in pids:
                now, cpu_seconds, cached = time.monotonic(), procfs.cpu_seconds(pid), before.get(pid)
                if not (cached and cached.is_unchanged(now, cpu_seconds, pids)):
                    cached = self._inspect(pid, cached, label_cache)
                    if cached is None:
                        continue
                    cached.inspected_at, cached.cpu_when_inspected = now, cpu_seconds
                self._cache[pid] = cached
                if cached.denied:
                    reply.denied.append(cached.denied)
                if cached.listed and cached.target:
                    cached.update_cpu_share(now, cpu_seconds)
                    met_terms = cached.target.met_terms(terms)
                    listed = replace(cached.listed, met_terms=met_terms, cpu_share=cached.cpu_share)
                    listed.memory_limit_bytes, listed.memory_used_bytes = memory.of(cached.groups)
                    reply.processes.append(listed)
        return reply

    def _inspect(
        self, pid: int, cached: _CachedProcess | None, label_cache: dict[int, LabelInputs | None]
    ) -> _CachedProcess | None:
        stat = procfs.stat(pid)
        if stat is None or stat.is_dead:
            return None
        # Our readers come and go with each capture, and a selector must not match them.
        if stat.is_kernel_thread or stat.name.startswith(READER_NAME):
            return _CachedProcess(stat.start_ticks, "")
        try:
            if not (cached and cached.interpreter and cached.is_current(pid, stat)):
                cached = _detect_python(pid, stat, cached)
                if cached.interpreter:
                    self._describe(pid, stat, cached, label_cache)
        except PermissionError:
            return _CachedProcess(stat.start_ticks, "", denied=self._if_like_python(pid, stat))
        except OSError:
            return None
        if cached.listed:
            cached.listed.cpu_seconds, cached.listed.rss_bytes = stat.cpu_seconds, stat.rss_bytes
        return cached

    def _if_like_python(self, pid: int, stat: procfs.Stat) -> DeniedProcess | None:
        """For a process that may not be inspected, so only its command line is known."""
        try:
            target = _target(pid, stat, None)
        except OSError:
            return None
        is_shown = _LOOKS_LIKE_PYTHON.match(target.arguments[0]) and policy.allows(self._settings, target)
        return denied_process(pid, target.command) if is_shown else None

    def _describe(
        self, pid: int, stat: procfs.Stat, cached: _CachedProcess, label_cache: dict[int, LabelInputs | None]
    ) -> None:
        target = _target(pid, stat, cached.interpreter)
        cached.fingerprint, cached.listed = _fingerprint(stat, target.arguments), None
        cached.renew(stat)
        if not policy.allows(self._settings, target):
            return
        # A bare `python` shows its version only once it has loaded a library.
        if cached.interpreter and not cached.interpreter.version:
            cached.interpreter = recognise(pid) or cached.interpreter
        cached.groups = cgroups.membership(pid)
        target.labels, target.hidden_labels = labels_of(pid, label_cache)
        cached.target = target
        give_readable_name(self._settings, target)
        version = cached.interpreter.version_text if cached.interpreter else ""
        cached.listed = ListedProcess(
            pid=pid,
            parent_pid=stat.parent,
            process_key=str(target.key),
            user=user_name(target.uid),
            command=target.command,
            command_line=target.command_line if target.readable_name else "",
            python=version and version + build_suffix(pid, cached.interpreter),
            labels=with_node_labels(target.labels, self._settings.labels),
            started_at=round(time.time() - stat.age_seconds, 2),
            in_agent_namespace=target.shares_namespace("pid"),
        )


def denied_process(pid: int, command: str) -> DeniedProcess | None:
    """None if it has exited."""
    with suppress(OSError):
        folder = os.stat(f"/proc/{pid}")
        return DeniedProcess(pid=pid, uid=folder.st_uid, gid=folder.st_gid, command=command)
    return None


def _fingerprint(stat: procfs.Stat, arguments: list[str]) -> object:
    """Changes when the process gets a new title, program or parent."""
    return (stat.start_ticks, stat.name, stat.parent, stat.is_fork, hash(tuple(arguments)))


def _detect_python(pid: int, stat: procfs.Stat, cached: _CachedProcess | None) -> _CachedProcess:
    executable = procfs.executable(pid)
    if cached is None or (cached.start_ticks, cached.executable) != (stat.start_ticks, executable):
        cached = _CachedProcess(stat.start_ticks, executable)
    # A program can load Python later, as uWSGI does with its plugin.
    grew = cached.virtual_bytes != stat.virtual_bytes
    if not cached.interpreter and grew and time.monotonic() >= cached.expires_at:
        cached.interpreter, cached.virtual_bytes = recognise(pid), stat.virtual_bytes
        cached.renew(stat)
    return cached


def _target(pid: int, stat: procfs.Stat, interpreter: Interpreter | None) -> TargetProcess:
    # The folder, unlike the files in it, always belongs to the process's effective user.
    uid = os.stat(f"/proc/{pid}").st_uid
    return TargetProcess(pid, stat.start_ticks, uid, procfs.arguments(pid), interpreter)
