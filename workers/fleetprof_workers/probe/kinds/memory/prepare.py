"""The command `fleetprof-prepare-memray`, which downloads memray for other Python versions."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import util
from pathlib import Path

from fleetprof._version import __version__
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.runtime.settings import exit_with
from fleetprof_workers.probe.kinds.memory import builds
from fleetprof_workers.probe.kinds.memory.folders import default_memray_dir
from fleetprof_workers.probe.preflight.checks import NEWEST_PYTHON

_DEFAULT_PYTHONS = [f"3.{minor}" for minor in range(builds.OLDEST_PYTHON[1], NEWEST_PYTHON[1] + 1)]
_PYTHON = re.compile(r"3\.([1-9]\d?)")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog=builds.PREPARE,
        description="Downloads memray for other Python versions, so that the agent can take memory profiles "
        "of their processes. Those versions need not be installed, and nothing is installed into them.",
        epilog="It runs pip or uv, and obeys their settings for the package index.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument(
        "pythons",
        nargs="*",
        type=_python,
        metavar="PYTHON",
        help=f"Like 3.12. Default: {' '.join(_DEFAULT_PYTHONS)}.",
    )
    parser.add_argument(
        "--memray-dir",
        type=Path,
        default=os.environ.get("FLEETPROF_MEMRAY_DIR") or default_memray_dir(),
        help="The agent's --memray-dir. Default: FLEETPROF_MEMRAY_DIR, or %(default)s.",
    )
    arguments = parser.parse_args()
    failures = []
    for python in arguments.pythons or _DEFAULT_PYTHONS:
        try:
            print(f"Python {python}: {prepare(python, arguments.memray_dir.absolute())}", flush=True)
        except FleetprofError as error:
            failures.append(f"Python {python}: {error.detail} {error.remedy}")
        except OSError as error:
            failures.append(f"Python {python}: {error}. Give a --memray-dir that this user may write.")
    if failures:
        exit_with(builds.PREPARE, " ".join(failures), 1)


def _python(text: str) -> str:
    found = _PYTHON.fullmatch(text)
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a Python version like 3.12")
    if (3, int(found[1])) < builds.OLDEST_PYTHON:
        raise argparse.ArgumentTypeError(f"memray doesn't exist for Python {text}; the oldest is 3.9")
    return text


def prepare(python: str, memray_dir: Path) -> str:
    """Returns a description of what was done."""
    if builds.extension_in(builds.own_package(), python):
        return "the agent's own memray supports it"
    folder = builds.prepared_folder(memray_dir, python)
    if builds.extension_in(folder / "memray", python):
        return f"already in {folder}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The folder is renamed into place, so a running agent never sees a partial build.
    with tempfile.TemporaryDirectory(prefix=".download-", dir=folder.parent) as scratch:
        download = Path(scratch, "build")
        done = subprocess.run(_command(python, download), capture_output=True, text=True, errors="replace")
        if done.returncode or not builds.extension_in(download / "memray", python):
            reason = " ".join(done.stderr.strip().splitlines()[-2:]) or "it got the wrong wheel"
            raise FleetprofError(
                ErrorCode.MEMRAY_UNAVAILABLE,
                f"memray {builds.own_version()} couldn't be downloaded: {reason}.",
                "Check that the package index can be reached, and that it has a wheel for this version.",
            )
        shutil.rmtree(folder, ignore_errors=True)
        download.rename(folder)
    return f"memray {builds.own_version()} is in {folder}"


def _command(python: str, folder: Path) -> list[str]:
    machine = os.uname().machine
    shared = ["install", "--quiet", "--no-deps", "--only-binary=:all:", f"--target={folder}"]
    shared += [f"--python-version={python}", f"memray=={builds.own_version()}"]
    for_pip = [f"--abi=cp{python.replace('.', '')}", "--no-compile", "--no-user"]
    for_pip += [f"--platform=manylinux{glibc}_{machine}" for glibc in ("2014", "_2_28")]
    if util.find_spec("pip"):
        return [sys.executable, "-m", "pip", *shared, *for_pip]
    if pip := shutil.which("pip3") or shutil.which("pip"):
        return [pip, *shared, *for_pip]
    if uv := shutil.which("uv"):
        return [uv, "pip", *shared, f"--python={sys.executable}"]
    raise FleetprofError(
        ErrorCode.TOOL_MISSING, "Neither pip nor uv was found.", f"Run `{sys.executable} -m ensurepip` first."
    )
