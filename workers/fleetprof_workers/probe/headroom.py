"""The probe often runs in its target's cgroup, as in a pod or a Slurm job. It must not fill that.

At the limit, the kernel may kill the target too: Kubernetes has it kill a container's processes together.
"""

import json
import os

from fleetprof.common.text import format_bytes
from fleetprof_workers.probe.linux import cgroups

# The probe and the parent of its readers, with a margin for the target.
_START_BYTES = 64 * 2**20
# A reader, and its samples in the probe.
_READER_BYTES = 12 * 2**20
_MARGIN_BYTES = 16 * 2**20


def shortage(needed_bytes: int) -> dict[str, str] | None:
    """The fields of a `Problem`, if the cgroup has less than that left."""
    free = cgroups.free_bytes(os.getpid())
    if free is None or free >= needed_bytes:
        return None
    return {
        "code": "target_unsafe",
        "detail": f"Only {format_bytes(free)} is free under the memory limit that fleetprof would share "
        f"with the target, and it needs {format_bytes(needed_bytes)}.",
        "remedy": "Profile it from its host, with --ssh or an agent, or raise the limit for a while.",
    }


def shortage_for_readers(count: int) -> dict[str, str] | None:
    return shortage(_MARGIN_BYTES + count * _READER_BYTES)


def has_room_to_start() -> bool:
    """If not, it sends the greeting that says so. This module imports little, and so takes little memory."""
    if problem := shortage(_START_BYTES):
        print(0, json.dumps({"python": "", "error": problem}), flush=True)
    return problem is None
