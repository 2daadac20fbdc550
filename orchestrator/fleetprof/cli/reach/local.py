"""A probe on this machine. It runs from the installed files, and so has NumPy, memray and py-spy."""

import os
import socket
import sys

from fleetprof.cli.reach.far_python import PROBE
from fleetprof.cli.reach.route import Route
from fleetprof.cli.reach.tools import require_tool
from fleetprof.common.errors import ServiceUnavailable
from fleetprof.model.codes import ErrorCode
from fleetprof.model.next_step import Option


def local_route(*, sudo: bool, direct: bool) -> Route:
    if sys.platform != "linux":
        raise ServiceUnavailable(
            ErrorCode.NO_SERVICE,
            "Only processes on Linux can be profiled, and no service is configured.",
            "Reach one with --ssh, --pod, --docker or --slurm, or set FLEETPROF_URL and FLEETPROF_TOKEN.",
        )
    # With our own import path it starts sooner, and root's Python finds a user's packages too.
    path = os.pathsep.join(filter(os.path.isabs, sys.path))
    command = ["/usr/bin/env", f"PYTHONPATH={path}", sys.executable, "-S", "-P", "-m", PROBE]
    options: dict[str, Option] = {"sudo": True} if sudo else {"direct": True} if direct else {}
    if sudo:
        require_tool("sudo", "--sudo")
        # Root must leave no files among the user's.
        command = ["sudo", "--", "env", "PYTHONDONTWRITEBYTECODE=1", *command]
    node_id = os.environ.get("FLEETPROF_NODE_ID") or socket.gethostname()
    return Route(node_id, [command], options, needs_bundle=False, may_prompt=sudo)
