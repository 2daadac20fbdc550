"""The command line and environment for the two subprograms, `attach` and `reader`."""

import json
import os
import sys

from fleetprof_workers.agent.supervised.runner import ChildSpec


def program(
    name: str, request: dict[str, object], *, timeout: float, kill_after: float | None, give: dict[str, int]
) -> ChildSpec:
    # They get the agent's import path but not its environment, which holds its token.
    env = {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path)), "PYTHONUTF8": "1"}
    env |= {name: value for name, value in os.environ.items() if name in ("LD_LIBRARY_PATH", "TZ")}
    argv = [sys.executable, "-S", "-P", "-m", f"{__package__}.{name}", json.dumps(request)]
    return ChildSpec(argv, timeout=timeout, env=env, kill_after=kill_after, give=give)
