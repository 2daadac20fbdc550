"""A probe that was sent to a host has no NumPy for the census, so it uses one that is there."""

import os
import re
from contextlib import suppress

from fleetprof.common.errors import FleetprofError
from fleetprof.common.python_files import EXECUTABLE
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.supervised.runner import ChildSpec

NO_NUMPY = "No module named 'numpy'"
# Before NumPy 2, the folder is `core`.
_LOADED = re.compile(r" (/.*)/numpy/_core/_multiarray_umath\.")


def borrow_numpy(spec: ChildSpec, target: TargetProcess) -> None:
    """The target's own, with its Python, or else the one that is installed for the probe's Python."""
    python, *arguments = (word for word in spec.argv if word not in ("-I", "-S"))
    spec.env["PYTHONPATH"] = ""
    # Another user's files must not run with our rights.
    if target.uid == os.geteuid() and target.shares_namespace("mnt") and target.version >= (3, 10):
        with suppress(OSError):
            program, loaded = procfs.executable(target.pid), _LOADED.search(procfs.maps(target.pid))
            if loaded and EXECUTABLE.fullmatch(os.path.basename(program)):
                python, spec.env["PYTHONPATH"] = program, loaded[1]
    spec.argv[:] = [python, "-B", *arguments]


def lacks_numpy(node_id: str) -> FleetprofError:
    return FleetprofError(
        ErrorCode.TOOL_MISSING,
        f"A heap census needs NumPy 2 on {node_id}. Neither the target nor the Python there has it.",
        "Name a Python that has it with --python, or install fleetprof there.",
    )
