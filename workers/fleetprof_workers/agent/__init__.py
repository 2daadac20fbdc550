"""The node agent: the only part of fleetprof that touches a target."""

import os
import sys

# Read when grpc loads. Its fork handlers have deadlocked servers that start subprocesses.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
# httpx loads its command line, with click, Rich and Pygments, unless that import fails: 5 MiB on every node.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
