"""The limits within which the probe works. An agent's flags set them. Without one, the defaults apply."""

import os
import socket
from dataclasses import dataclass, field
from pathlib import Path

from fleetprof.model.kinds import KINDS


def default_cpu_budget() -> float:
    return min(max(len(os.sched_getaffinity(0)) / 4, 0.5), 4.0)


@dataclass(kw_only=True, frozen=True)
class ProbeSettings:
    """`AgentSettings` describes each of them."""

    node_id: str = field(default_factory=socket.gethostname)
    labels: dict[str, str] = field(default_factory=dict)
    kinds: list[str] = field(default_factory=lambda: list(KINDS))
    allow_source: bool = True
    allow_user: list[str] = field(default_factory=list)
    allow_command: list[str] = field(default_factory=list)
    deny_command: list[str] = field(default_factory=list)
    max_captures: int = 64
    max_subprocesses: int = 64
    max_duration: float = 600
    max_rate: int = 1000
    max_pause: float = 0.5
    cpu_budget: float = field(default_factory=default_cpu_budget)
    sampler: str = "builtin"
    py_spy: str | None = None
    gdb: str = "gdb"
    # None is the default folder.
    memray_dir: Path | None = None
    attach_timeout: float = 15
    read_timeout: float = 120
    max_capture_bytes: int = 256 * 2**20
