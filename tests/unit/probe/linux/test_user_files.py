import subprocess

import pytest

from fleetprof_workers.probe.linux.user_files import UserFiles
from support.ordinary import NOBODY, world_writable_folder
from support.processes import read_line, require_root


@pytest.fixture
def files(processes):
    """As a process of an ordinary user sees them."""
    require_root()
    options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "stdout": subprocess.PIPE}
    process = processes.start(["sh", "-c", "echo; exec sleep 60"], cwd="/", **options)
    read_line(process)
    return UserFiles(process.pid)


def test_only_what_the_targets_user_may_read_is_read(files):
    with world_writable_folder() as folder:
        (folder / "closed").mkdir(0o700)
        for name, mode in (("open.py", 0o644), ("private.py", 0o600), ("closed/inside.py", 0o644)):
            (folder / name).write_text("pass")
            (folder / name).chmod(mode)
        for name in ("open.py", "private.py"):
            (folder / f"to-{name}").symlink_to(folder / name)
        (folder / "loop.py").symlink_to("loop.py")

        assert files.read(f"{folder}/to-open.py", 100)[:2] == ("open.py", b"pass")
        for name in ("private.py", "to-private.py", "closed/inside.py", "closed/../open.py"):
            with pytest.raises(PermissionError):
                files.read(f"{folder}/{name}", 100)
        with pytest.raises(OSError, match="too many links"):
            files.read(f"{folder}/loop.py", 100)
        with pytest.raises(OSError, match="usual size"):
            files.read(f"{folder}/open.py", 3)
