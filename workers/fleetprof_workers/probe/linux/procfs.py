"""Readings from /proc. A process can vanish at any moment, and then each returns None or an empty value."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from fleetprof.common.process_key import ProcessKey, boot_id, namespace_id

CLOCK_TICKS = os.sysconf("SC_CLK_TCK")
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
CAP_SYS_CHROOT = 1 << 18
CAP_PERFMON = 1 << 38
CAP_SYS_PTRACE = 1 << 19
CAP_SYS_ADMIN = 1 << 21
_MAX_COMMAND_BYTES = 16384
_PF_FORKNOEXEC = 0x40
_PF_KTHREAD = 0x200000
_INNER_ID = re.compile(rb"\nNSpid:.*\t(\d+)\n")


class Stat(NamedTuple):
    name: str
    state: str
    parent: int
    cpu_seconds: float
    start_ticks: int
    rss_bytes: int
    virtual_bytes: int
    flags: int
    # The CPU time of the descendants that have ended and been waited for.
    reaped_seconds: float

    @property
    def is_fork(self) -> bool:
        """Forked, and has run no other program since."""
        return bool(self.flags & _PF_FORKNOEXEC)

    @property
    def is_kernel_thread(self) -> bool:
        return bool(self.flags & _PF_KTHREAD)

    @property
    def age_seconds(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.start_ticks / CLOCK_TICKS

    @property
    def is_dead(self) -> bool:
        return self.state in "ZX"


class Schedule(NamedTuple):
    cpu_seconds: float
    run_queue_seconds: float


class Transferred(NamedTuple):
    """Bytes, in finished calls of the `read` and `write` families. `recv` and `send` are not counted."""

    read: int
    written: int


class OpenPipes(NamedTuple):
    """Pipes and sockets, as links of /proc/PID/fd."""

    readable: set[str]
    writable: set[str]


def read(path: str, limit: int = 4096) -> bytes | None:
    """One read of a small file, without the cost of a file object."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    try:
        return os.read(fd, limit)
    except OSError:
        return None
    finally:
        os.close(fd)


def read_text(path: str, limit: int = 4096) -> str:
    return (read(path, limit) or b"").decode(errors="replace")


def _folder(pid: int | str, tid: int | None) -> str:
    return f"/proc/{pid}" if tid is None else f"/proc/{pid}/task/{tid}"


def stat(pid: int, tid: int | None = None) -> Stat | None:
    found = _stat(pid, tid)
    if tid is None and found and found.is_dead and (live := _stat(pid, live_thread(pid))):
        return found._replace(state=live.state, rss_bytes=live.rss_bytes, virtual_bytes=live.virtual_bytes)
    return found


def live_thread(pid: int) -> int:
    """The pid, unless the main thread has exited and another goes on. The process then looks like a zombie,
    and its memory, program and command line can be read only under the id of a live thread.
    """
    main = _stat(pid, pid)
    others = thread_ids(pid) if main and main.is_dead else []
    return next((tid for tid in others if (found := _stat(pid, tid)) and not found.is_dead), pid)


def _stat(pid: int, tid: int | None) -> Stat | None:
    text = read_text(f"{_folder(pid, tid)}/stat")
    # The name may hold spaces and brackets; the last bracket ends it.
    head, _, tail = text.rpartition(") ")
    fields = tail.split(maxsplit=22)
    if len(fields) < 22:
        return None
    return Stat(
        name=head.partition("(")[2],
        state=fields[0],
        parent=int(fields[1]),
        cpu_seconds=(int(fields[11]) + int(fields[12])) / CLOCK_TICKS,
        start_ticks=int(fields[19]),
        rss_bytes=int(fields[21]) * PAGE_BYTES,
        virtual_bytes=int(fields[20]),
        flags=int(fields[6]),
        reaped_seconds=(int(fields[13]) + int(fields[14])) / CLOCK_TICKS,
    )


def core_if_runnable(pid: int, tid: int) -> int | None:
    """The core that a thread is on, or waits for."""
    fields = read_text(f"{_folder(pid, tid)}/stat").rpartition(") ")[2].split()
    return int(fields[36]) if len(fields) > 36 and fields[0] == "R" else None


def status(pid: int | str, tid: int | None = None) -> dict[str, str]:
    lines = read_text(f"{_folder(pid, tid)}/status", 65536).split("\n")
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines) if name}


def capabilities(pid: int | str, which: str = "CapEff") -> int:
    return int(status(pid).get(which, "0"), 16)


def signals(pid: int, mask: str, tid: int | None = None) -> set[int]:
    """The numbers in one of its masks: `SigCgt` has those with a handler, and `SigBlk` the blocked ones."""
    bits = int(status(pid, tid).get(mask, "0"), 16)
    return {bit + 1 for bit in range(bits.bit_length()) if bits >> bit & 1}


def inner_id(pid: int, tid: int | None = None) -> int:
    """The id that a process or thread has in its own PID namespace."""
    found = _INNER_ID.search(read(f"{_folder(pid, tid)}/status", 65536) or b"")
    return int(found[1]) if found else tid or pid


def process_key(pid: int, start_ticks: int) -> ProcessKey:
    return ProcessKey(boot_id(), namespace_id(pid), inner_id(pid), start_ticks)


def arguments(pid: int) -> list[str]:
    text = read_text(f"/proc/{pid}/cmdline", _MAX_COMMAND_BYTES)
    text = text or read_text(f"/proc/{live_thread(pid)}/cmdline", _MAX_COMMAND_BYTES)
    # A process title pads the rest of the space with NULs.
    return text.rstrip("\0 ").split("\0")


def executable(pid: int) -> str:
    """Raises OSError."""
    try:
        return os.readlink(f"/proc/{pid}/exe")
    except FileNotFoundError:
        return os.readlink(f"/proc/{live_thread(pid)}/exe")


def image_id(pid: int) -> bytes | None:
    """Changes when the process runs another program, since it holds that program's random addresses."""
    return read(f"/proc/{pid}/auxv") or None


def maps(pid: int) -> str:
    """Raises OSError, so that a caller can tell "no Python is mapped" from "no permission"."""
    with open(f"/proc/{pid}/maps", errors="replace") as file:
        text = file.read()
    return text if text or (live := live_thread(pid)) == pid else maps(live)


def thread_ids(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def schedule(pid: int, tid: int) -> Schedule | None:
    fields = read_text(f"/proc/{pid}/task/{tid}/schedstat").split()
    if len(fields) == 3 and fields[0] != "0":
        return Schedule(int(fields[0]) / 1e9, int(fields[1]) / 1e9)
    # Some kernels keep no scheduler statistics, so fall back to the coarser clock ticks.
    coarse = stat(pid, tid)
    return Schedule(coarse.cpu_seconds, 0.0) if coarse else None


def transferred(pid: int, tid: int) -> Transferred:
    fields = read_text(f"/proc/{pid}/task/{tid}/io").split()
    return Transferred(int(fields[1]), int(fields[3])) if fields else Transferred(0, 0)


def link(pid: int, descriptor: int) -> str:
    """The file's path, or a name such as `pipe:[123]`."""
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return ""


def is_readable(pid: int, descriptor: int) -> bool:
    return bool(_open_mode(pid, descriptor) & 0o400)


def _open_mode(pid: int, descriptor: int) -> int:
    """The link's own mode shows how the file was opened."""
    with suppress(OSError):
        return os.lstat(f"/proc/{pid}/fd/{descriptor}").st_mode
    return 0


def open_pipes(pid: int) -> OpenPipes:
    found = OpenPipes(set(), set())
    with suppress(OSError):
        for descriptor in map(int, os.listdir(f"/proc/{pid}/fd")):
            if (name := link(pid, descriptor)).startswith(("pipe:", "socket:")):
                mode = _open_mode(pid, descriptor)
                if mode & 0o400:
                    found.readable.add(name)
                if mode & 0o200:
                    found.writable.add(name)
    return found


def cpu_nanoseconds(pid: int) -> int:
    """It includes threads that have ended. -1 once the process has."""
    try:
        # The kernel's encoding of a process's CPU clock, as clock_getcpuclockid builds it.
        return time.clock_gettime_ns((~pid << 3) | 2)
    except (OSError, OverflowError):
        return -1


def cpu_seconds(pid: int) -> float | None:
    nanoseconds = cpu_nanoseconds(pid)
    return nanoseconds / 1e9 if nanoseconds >= 0 else None


def rss_bytes(pid: int) -> int:
    """0 once it has exited, or its main thread has."""
    fields = (read(f"/proc/{pid}/statm") or b"").split()
    return int(fields[1]) * PAGE_BYTES if fields else 0


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def descendants(pid: int) -> Iterator[int]:
    """Nearest first."""
    by_parent = None if os.path.exists("/proc/thread-self/children") else _children_by_parent()
    queue = [pid]
    seen = {pid}
    for parent in queue:
        for child in children(parent) if by_parent is None else by_parent[parent]:
            if child not in seen:
                seen.add(child)
                queue.append(child)
                yield child


def children(pid: int) -> list[int]:
    return [child for tid in thread_ids(pid) for child in children_of_thread(pid, tid)]


def children_of_thread(pid: int, tid: int) -> list[int]:
    """Those that it started, or took over from a thread that has ended. Some kernels don't list them."""
    with suppress(OSError), open(f"/proc/{pid}/task/{tid}/children") as file:
        return list(map(int, file.read().split()))
    return []


def _children_by_parent() -> dict[int, list[int]]:
    by_parent = defaultdict(list)
    for pid in pids():
        if found := stat(pid):
            by_parent[found.parent].append(pid)
    return by_parent
