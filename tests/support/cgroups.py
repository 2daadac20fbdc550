import os
import uuid
from contextlib import contextmanager
from pathlib import Path

from fleetprof_workers.probe.linux import cgroups
from support.processes import require, require_root
from support.waiting import wait_for


@contextmanager
def _child_cgroup(controller):
    """A child of the tests' own cgroup. Its processes must have ended before the block does."""
    require_root()
    mount = require(cgroups.mount_of(controller), "a cgroup file system")
    own = next(cgroups._folders(mount, cgroups.membership(os.getpid()), controller), mount.folder)
    # In version 2, only a cgroup with no processes of its own can enable the controller for its children.
    folder = Path(own if mount.filesystem == "cgroup" else mount.folder, f"fleetprof-test-{uuid.uuid4().hex}")
    require(os.access(folder.parent, os.W_OK), f"a writable {controller} cgroup")
    folder.mkdir()
    try:
        yield folder, mount.filesystem == "cgroup"
    finally:
        wait_for(lambda: not (folder / "cgroup.procs").read_text(), "the cgroup to empty")
        folder.rmdir()


@contextmanager
def limited_cgroup(controller, limit, version_1_file):
    with _child_cgroup(controller) as (folder, is_version_1):
        (folder / (version_1_file if is_version_1 else f"{controller}.max")).write_text(limit)
        yield folder


@contextmanager
def cpuset_of(core):
    """Gives a command prefix. Unlike with `taskset`, the command can't move itself to another core."""
    with _child_cgroup("cpuset") as (folder, is_version_1):
        (folder / "cpuset.cpus").write_text(str(core))
        if is_version_1:
            (folder / "cpuset.mems").write_text((folder.parent / "cpuset.mems").read_text())
        yield ["sh", "-c", f'echo $$ > {folder}/cgroup.procs && exec "$@"', "sh"]
