import os

import pytest

from fleetprof.profile.samples import StackFrame
from fleetprof_workers.probe.process.sources import Sources, only_sleeps
from fleetprof_workers.probe.process.target import TargetProcess

ME = TargetProcess(os.getpid(), 0, os.geteuid(), [], None)


@pytest.mark.parametrize(
    ("line", "locks", "sleeps"),
    [
        ("    with self._lock:", True, False),
        ("mutex.acquire(timeout=3)", True, False),
        ("    time.sleep(max(0, due - now))  # poll", False, True),
        ("time.sleep(1); total = sum(values)", False, False),
        ("item = jobs.get()", False, False),
    ],
)
def test_a_line_is_judged_by_its_text(tmp_path, line, locks, sleeps):
    (tmp_path / "app.py").write_text(f"pass\n{line}\n")
    frame = StackFrame("f", str(tmp_path / "app.py"), 2)

    assert (Sources(ME).takes_a_lock(frame), only_sleeps(ME, frame)) == (locks, sleeps)


def test_a_source_that_is_missing_or_not_a_regular_file_is_ignored(tmp_path):
    os.mkfifo(tmp_path / "pipe.py")

    for name in ("pipe.py", "gone.py", "nul\0.py"):
        assert not Sources(ME).takes_a_lock(StackFrame("f", f"{tmp_path}/{name}", 1))
