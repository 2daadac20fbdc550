"""A name for one process that is the same from every PID namespace and is never given to another."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self


class ProcessKey(NamedTuple):
    boot_id: str
    pid_namespace: int
    # The pid that the process sees itself as having.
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
    """0 where the process is gone or not ours to inspect."""
    try:
        return os.stat(f"/proc/{pid}/ns/{kind}").st_ino
    except OSError:
        return 0


def key_of(pid: int | str) -> ProcessKey:
    """Raises OSError where the process is gone."""
    # The name, in brackets, may hold spaces and brackets itself.
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    status = Path(f"/proc/{pid}/status").read_bytes()
    pids = status.partition(b"\nNSpid:")[2] or status.partition(b"\nPid:")[2]
    return ProcessKey(
        boot_id(), namespace_id(pid), int(pids.partition(b"\n")[0].split()[-1]), int(fields[19])
    )


def own_key() -> ProcessKey:
    return key_of("self")
