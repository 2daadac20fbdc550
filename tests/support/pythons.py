"""The other Pythons that targets run on. `./run test` installs them, and under CI a missing one fails."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import require

_TOOLS = Path(__file__).parents[2] / ".tools"
_OWN = f"3.{sys.version_info.minor}"
# `run` installs the first two lists, and with --all the third. Keep them the same there.
# Most other tests have a target on our own Python, which is 3.11 in CI.
QUICK, IN_CI = ("3.14",), ("3.10", "3.11", "3.12", "3.14t")
ALL = ("3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15")


def python_of(version):
    """The program for a version such as "3.14t": our own, else from `./run`, pyenv or the system."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    candidates = [
        *([Path(sys.executable)] if version == _OWN else []),
        _TOOLS / f"python{version}/bin/python{version}",
        *pyenv.glob(f"versions/*/bin/python{version}"),
        Path(f"/usr/bin/python{version}"),
    ]
    return require(next((path for path in candidates if path.exists()), None), f"Python {version}")


def versions(oldest="3.8", *, free_threaded=False, quick=QUICK):
    """For `parametrize`. Those outside `quick` run only with --all, and those of IN_CI in its slice."""
    marks = dict.fromkeys((*QUICK, *IN_CI), pytest.mark.ci) | dict.fromkeys(quick, ())
    return [
        pytest.param(version, marks=marks.get(version, pytest.mark.long))
        for version in ALL[ALL.index(oldest) :]
        if free_threaded or not version.endswith("t")
    ]


def builds(*, free_threaded=True, quick=QUICK):
    """Every version, by default with its free-threaded build."""
    return versions(free_threaded=free_threaded, quick=quick)


def alpha_release(processes):
    """The pid of a process that only py-spy reads. Before 3.11, our reader takes the version from here."""
    code = "import sys, time; sys.hexversion = 0x030A00A1; print(flush=True); time.sleep(600)"
    alpha = processes.start([python_of("3.10"), "-c", code], stdout=subprocess.PIPE)
    alpha.stdout.readline()
    return alpha.pid
