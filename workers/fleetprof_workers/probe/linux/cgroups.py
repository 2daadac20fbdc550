"""What a process's cgroups tell: its container, unit or Slurm job, memory limit, throttling and freezing."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from fleetprof_workers.probe.linux import procfs

NODE_OOM_COUNTER = "/proc/vmstat"
_CONTAINER = re.compile(r"[/:-]([0-9a-f]{64})(?:\.scope)?(?=/|$)", re.MULTILINE)
_UNIT = re.compile(r"/([^/\n]+\.(?:service|scope))(?=/|$)", re.MULTILINE)
_SLURM_JOB = re.compile(r"slurm[^\n]*?/job_(\d+)")
# Version 1 writes "no limit" as a number near 2**63.
_UNLIMITED = 2**60
# By cgroup version: the limit's file, the usage's file, and the memory.stat key for reclaimable cache.
_MEMORY_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    "cgroup2": ("memory.max", "memory.current", "inactive_file"),
}
_FREEZER_FILES = {"cgroup": "freezer.state", "cgroup2": "cgroup.freeze"}


class CgroupMemory(NamedTuple):
    limit_bytes: int = 0
    used_bytes: int = 0


class OomCount(NamedTuple):
    # The folder's. A service that restarts gets a new cgroup with the old name, which counts from 0.
    inode: int
    kills: int
    # The inodes and kills of the cgroups below it that have had any.
    below: tuple[tuple[int, int], ...] = ()


class Mount(NamedTuple):
    # cgroup or cgroup2
    filesystem: str
    # The cgroup that is mounted at `folder`.
    root: str
    folder: str
    # Where our own cgroup namespace starts, if that is below `folder`.
    namespace: str = ""


def membership(pid: int) -> str:
    """The text of /proc/PID/cgroup. The other functions take it as `groups`."""
    return procfs.read_text(f"/proc/{pid}/cgroup", 16384)


def container_in(groups: str) -> str:
    return str(next(reversed(_CONTAINER.findall(groups)), ""))


def labels_in(groups: str) -> dict[str, str]:
    labels = {}
    if container := container_in(groups):
        labels["container"] = container[:12]
    elif units := _UNIT.findall(groups):
        labels["unit"] = units[-1]
    if job := _SLURM_JOB.search(groups):
        labels["slurm_job"] = job[1]
    return labels


def mount_of(controller: str) -> Mount | None:
    # Where both versions are mounted, a controller belongs to version 1, which sorts first.
    return min(mounts_of(controller), key=lambda mount: mount.filesystem, default=None)


@cache
def mounts_of(controller: str) -> list[Mount]:
    try:
        with open("/proc/self/mountinfo", errors="replace") as file:
            rows = [line.split() for line in file]
    except OSError:
        return []
    return [
        _from_our_namespace(Mount(row[-3], row[3], row[4]), controller)
        for row in rows
        if row[-3] == "cgroup2" or (row[-3] == "cgroup" and controller in row[-1].split(","))
    ]


def _from_our_namespace(mount: Mount, controller: str) -> Mount:
    """A pod sees the node's cgroups only as paths from its own, like `/../other`, so it finds its own."""
    steps = mount.root.split("/")[1:]
    if set(steps) == {".."} and (own := next(_groups_in(membership(os.getpid()), mount, controller), None)):
        for folder in glob.iglob(glob.escape(mount.folder) + "/*" * len(steps)):
            if str(os.getpid()) in procfs.read_text(f"{folder}{own}/cgroup.procs").split():
                return mount._replace(root="/", namespace=os.path.relpath(folder, mount.folder))
    return mount


class MemoryReader:
    """Reads each cgroup once, however many processes share it. Make a new reader for each listing."""

    def __init__(self, mount: Mount | None) -> None:
        self._mount = mount
        self._by_membership: dict[str, CgroupMemory] = {}
        self._limit_in = cache(lambda file: _number(file) or _UNLIMITED)

    def of(self, groups: str) -> CgroupMemory:
        """The lowest limit among the process's cgroup and its ancestors, and the usage of that cgroup."""
        if self._mount and groups not in self._by_membership:
            self._by_membership[groups] = self._read(self._mount, groups)
        return self._by_membership.get(groups, CgroupMemory())

    def _read(self, mount: Mount, groups: str) -> CgroupMemory:
        limit_file, usage_file, cache_line = _MEMORY_FILES[mount.filesystem]
        folders = _folders(mount, groups, "memory")
        limits = {folder: self._limit_in(f"{folder}/{limit_file}") for folder in folders}
        lowest = min(limits, key=limits.__getitem__, default=None)
        if lowest is None or limits[lowest] >= _UNLIMITED:
            return CgroupMemory()
        cached = re.search(rf"(?m)^{cache_line} (\d+)", procfs.read_text(f"{lowest}/memory.stat", 8192))
        used = _number(f"{lowest}/{usage_file}") - (int(cached[1]) if cached else 0)
        return CgroupMemory(limits[lowest], max(used, 0))


def free_bytes(pid: int) -> int | None:
    """The memory left under the limit of the process's cgroup, or None if it has no limit."""
    memory = MemoryReader(mount_of("memory")).of(membership(pid))
    return max(memory.limit_bytes - memory.used_bytes, 0) if memory.limit_bytes else None


def oom_counters(groups: str, mount: Mount | None) -> list[str]:
    """The files that count this process's OOM kill, the nearest first. Its cgroup can go when it does."""
    folders = list(map(os.path.normpath, _folders(mount, groups, "memory"))) if mount else []
    # In version 1, a cgroup doesn't count its descendants' kills.
    if mount and mount.filesystem == "cgroup":
        return [*(f"{folder}/memory.oom_control" for folder in folders[:1]), NODE_OOM_COUNTER]
    return [*(f"{folder}/memory.events" for folder in folders), NODE_OOM_COUNTER]


def read_oom_counter(path: str) -> OomCount | None:
    """It counts kills for any limit, the node's too."""
    count = _read_count(path)
    return _with_kills_below(path, count) if count and count.kills else count


def oom_counts_below(counter: str) -> dict[str, OomCount]:
    """Of the cgroups whose kills `counter` includes. No kill is in two of them."""
    mount, files = mount_of("memory"), list[str]()
    if counter.endswith("/memory.events"):
        files = _events_of_children(os.path.dirname(counter))
    elif counter == NODE_OOM_COUNTER and mount and mount.filesystem == "cgroup2":
        files = _events_of_children(mount.folder)
    elif counter == NODE_OOM_COUNTER and mount:
        files = [f"{folder}/memory.oom_control" for folder, _, _ in os.walk(mount.folder)]
    return {path: count for path in files if (count := _read_count(path))}


def _events_of_children(folder: str) -> list[str]:
    _, children, _ = next(os.walk(folder), ("", [], []))
    return [f"{folder}/{child}/memory.events" for child in children]


@lru_cache(maxsize=1024)
def _with_kills_below(path: str, count: OomCount) -> OomCount:
    """Those below can count a kill only when this one does, so they are read only then."""
    below = oom_counts_below(path).values()
    return count._replace(below=tuple((each.inode, each.kills) for each in below if each.kills))


def _read_count(path: str) -> OomCount | None:
    with suppress(OSError), open(path, "rb") as file:
        if count := re.search(rb"(?m)^oom_kill (\d+)", file.read()):
            return OomCount(os.stat(os.path.dirname(path)).st_ino, int(count[1]))
    return None


def throttled_seconds(pid: int) -> dict[str, float]:
    """For its cgroup and each above, how long a CPU limit has kept that group's processes from running."""
    mount, found = mount_of("cpu"), {}
    if not mount:
        return {}
    for folder in _folders(mount, membership(pid), "cpu"):
        if total := re.search(r"(?m)^throttled_(time|usec) (\d+)", procfs.read_text(f"{folder}/cpu.stat")):
            found[folder] = int(total[2]) / (1e9 if total[1] == "time" else 1e6)
    return found


def is_frozen(groups: str, mounts: Iterable[Mount]) -> bool:
    """Also True while it is being frozen. Either version can freeze a process, through any ancestor."""
    return any(
        procfs.read_text(f"{folder}/{_FREEZER_FILES[mount.filesystem]}").strip()
        in ("FROZEN", "FREEZING", "1")
        for mount in mounts
        for folder in _folders(mount, groups, "freezer")
    )


def _groups_in(groups: str, mount: Mount, controller: str) -> Iterator[str]:
    controller = controller if mount.filesystem == "cgroup" else ""
    lines = re.findall(r"(?m)^\d+:([^:\n]*):(.*)", groups)
    return (group for controllers, group in lines if controller in controllers.split(","))


def _folders(mount: Mount, groups: str, controller: str) -> Iterator[str]:
    for path in map(PurePosixPath, _groups_in(groups, mount, controller)):
        if path.is_relative_to(mount.root):
            below = PurePosixPath(os.path.normpath(mount.namespace / path.relative_to(mount.root)))
            # A path with ".." is outside what is mounted.
            if ".." not in below.parts:
                yield from (f"{mount.folder}/{folder}" for folder in (below, *below.parents))


def _number(path: str) -> int:
    text = procfs.read_text(path).strip()
    return int(text) if text.isdigit() else 0
