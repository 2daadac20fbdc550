"""A process key: an id that is the same in every PID namespace and, unlike a pid, is never reused."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fleetprof.common.compat import Self


class ProcessKey(NamedTuple):
    boot_id: str
    pid_namespace: int
    # The pid inside the process's own PID namespace.
    inner_pid: int
    start_ticks: int

    def __str__(self) -> str:
        return ".".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        try:
            boot, namespace, pid, ticks = text.split(".")
            return cls(boot, int(namespace), int(pid), int(ticks))
        except ValueError:
            return None


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip().replace("-", "")


def namespace_id(pid: int | str, kind: str = "pid") -> int:
    """Returns 0 if the process is gone, or if we may not inspect it."""
    try:
        return os.stat(f"/proc/{pid}/ns/{kind}").st_ino
    except OSError:
        return 0


def key_of(pid: int | str) -> ProcessKey:
    """Raises OSError if the process is gone."""
    # The command name is in parentheses, and may itself contain spaces and parentheses.
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    status = Path(f"/proc/{pid}/status").read_bytes()
    pids = status.partition(b"\nNSpid:")[2] or status.partition(b"\nPid:")[2]
    inner_pid = int(pids.partition(b"\n")[0].split()[-1])
    return ProcessKey(boot_id(), namespace_id(pid), inner_pid, int(fields[19]))


def own_key() -> ProcessKey:
    return key_of("self")
