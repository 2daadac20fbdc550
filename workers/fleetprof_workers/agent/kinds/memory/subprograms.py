"""The command line and environment for the two subprograms, `attach` and `reader`."""

import json
import sys

from fleetprof_workers.agent.supervised.fork_server import python_environment
from fleetprof_workers.agent.supervised.runner import ChildSpec


def program(
    name: str, request: dict[str, object], *, timeout: float, kill_after: float | None, give: dict[str, int]
) -> ChildSpec:
    argv = [sys.executable, "-S", "-P", "-m", f"{__package__}.{name}", json.dumps(request)]
    return ChildSpec(argv, timeout=timeout, env=python_environment(), kill_after=kill_after, give=give)
