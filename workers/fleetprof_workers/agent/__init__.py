"""The node agent: the only part of fleetprof that touches a target."""

import os

# Read when grpc loads. Its fork handlers have deadlocked servers that start subprocesses.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
