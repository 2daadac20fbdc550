"""In musl, a thread that waits for the GIL sleeps on a futex on its own stack."""

import subprocess
from collections import Counter
from pathlib import Path

import psutil
import pytest

from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.activity import activity_of
from support import base_images
from support.processes import TARGETS, read_line, require_program
from support.waiting import wait_for


def test_waiters_are_told_apart_by_their_condition_variable(processes, tmp_path):
    program = tmp_path / "waiters"
    subprocess.run([require_program("musl-gcc"), "-o", program, TARGETS / "musl_waiters.c"], check=True)
    target = processes.start([program], stdout=subprocess.PIPE, bufsize=0)
    gil, pid = range(*(int(address, 16) for address in read_line(target).split())), target.pid
    names = {t: Path(f"/proc/{pid}/task/{t}/comm").read_text().strip() for t in procfs.thread_ids(pid)}
    del names[pid]
    seen, open_files = Counter(), psutil.Process().num_fds()

    def has_read_enough():
        seen.update((name, activity_of(pid, thread, "S", [gil])) for thread, name in names.items())
        return seen["gil", "gil"] + seen["gil", "lock"] > 2000

    wait_for(has_read_enough, "threads to wait", pause=0.001)
    assert seen["gil", "lock"] < 20
    assert seen["lock", "gil"] == 0 < seen["lock", "lock"]
    assert psutil.Process().num_fds() < open_files + 100


# The first run builds the Python.
@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("mode", ["gil", "lock"])
def test_cpython_waits_for_the_gil_and_for_a_lock(either_agent, processes, mode):
    root = base_images.musl_python()
    prefix = ["env", f"PYTHONHOME={root}/usr", f"LD_LIBRARY_PATH={root}/usr/lib"]
    pid = processes.target("contended", mode, python=root / "usr/bin/python", prefix=prefix).pid
    captured = either_agent.capture("wall", pid, 3)

    assert "musl" in procfs.maps(pid)
    spinners = [thread for _, thread in captured.profile.threads() if thread.thread_id != pid]
    readings = sum((Counter(thread.readings) for thread in spinners), Counter())
    assert readings[mode] > 0.7 * (readings["gil"] + readings["lock"])
    assert ("lock_wait" in captured.findings) == (mode == "lock"), readings
