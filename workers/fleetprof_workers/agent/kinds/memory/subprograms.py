"""How the agent starts this package's own programs."""

import json
import os
import sys

from fleetprof_workers.agent.supervised.runner import ChildSpec


def program(
    name: str, orders: dict[str, object], *, timeout: float, kill_after: float | None, give: dict[str, int]
) -> ChildSpec:
    # They get the agent's import path, and none of its variables, which hold its token.
    env = {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path)), "PYTHONUTF8": "1"}
    env |= {name: value for name, value in os.environ.items() if name in ("LD_LIBRARY_PATH", "TZ")}
    argv = [sys.executable, "-S", "-P", "-m", f"{__package__}.{name}", json.dumps(orders)]
    return ChildSpec(argv, timeout=timeout, env=env, kill_after=kill_after, give=give)
