"""A training job's steps. The probe makes them, and they are stored with its profile."""

from dataclasses import dataclass, field
from typing import Literal

Phase = Literal["data", "forward", "backward", "waiting", "optimizer", "checkpoint", "gc", "other"]


@dataclass(kw_only=True)
class Steps:
    """The whole training steps in a wall profile."""

    count: int
    seconds: float
    # The seconds of one step, on average.
    phases: dict[Phase, float] = field(default_factory=dict)
