"""Programs with planted faults. They run in the benchmark's own environment, which has their frameworks.

The variable PLANTED names a case, and HEALTHY turns it into its twin: the same work, done properly.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path

PLANTED = os.environ.get("PLANTED", "")
HEALTHY = bool(os.environ.get("HEALTHY"))
FOLDER = Path(os.environ.get("FOLDER", "."))


def ready(name: object = "main") -> None:
    (FOLDER / f"ready-{name}").touch()


def every(seconds: float, job: Callable[[], object]) -> None:
    """A twin gets the same amount of work as its fault, and not as much as it can take."""
    while True:
        due = time.monotonic() + seconds
        job()
        ready()
        time.sleep(max(due - time.monotonic(), 0))
