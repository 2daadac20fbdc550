"""The node agent: the only part of fleetprof that touches a target."""

import os
import sys

# grpc reads this on import. Its fork handlers have deadlocked servers that start subprocesses.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
# httpx imports its own CLI, with click, Rich and Pygments, unless that import fails. Blocking it saves 5 MiB.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
