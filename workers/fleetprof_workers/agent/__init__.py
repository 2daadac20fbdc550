"""The node agent: serves the probe over gRPC, within its operator's limits, and runs the flight recorder."""

import os
import sys

# grpc reads this on import. Its fork handlers have deadlocked servers that start subprocesses.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
# httpx imports its own CLI, with click, Rich and Pygments, unless that import fails. Blocking it saves 5 MiB.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
