"""A lag watcher's settings."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class LagOptions:
    on_lag: float
    duration: float = 5
    cooldown: float = 60
    keep: int = 10
    directory: Path | None = None
    tags: dict[str, str] = field(default_factory=dict)
