import os
import uuid
from contextlib import contextmanager
from pathlib import Path

from fleetprof_workers.agent.linux import cgroups
from support.processes import require, require_root
from support.waiting import wait_for


@contextmanager
def limited_cgroup(controller, limit, version_1_file):
    """A child of the tests' own cgroup. Its processes must have ended before the block does."""
    require_root()
    mount = require(cgroups.mount_of(controller), "a cgroup file system")
    own = next(cgroups._folders(mount, cgroups.membership(os.getpid()), controller), mount.folder)
    # In version 2, only a cgroup with no processes of its own can enable the controller for its children.
    folder = Path(own if mount.filesystem == "cgroup" else mount.folder, f"fleetprof-test-{uuid.uuid4().hex}")
    require(os.access(folder.parent, os.W_OK), f"a writable {controller} cgroup")
    folder.mkdir()
    try:
        (folder / (version_1_file if mount.filesystem == "cgroup" else f"{controller}.max")).write_text(limit)
        yield folder
    finally:
        wait_for(lambda: not (folder / "cgroup.procs").read_text(), "the cgroup to empty")
        folder.rmdir()
