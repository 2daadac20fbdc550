"""Scores the default commands on planted faults in real frameworks, and on their healthy twins.

    python -m benchmarks.answers [--show] [CASE ...]

A fault is found if the first three lines name its function or rank. A twin is clean if it has no outlier,
no missing rank, and no finding but those in `_NOT_FAULTS`.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.answers.cases import CASES, Case
from benchmarks.answers.programs import STARTERS, Program
from benchmarks.speed.rig import support
from platformdirs import user_cache_path

# These describe the load or the machine, and not the program.
_NOT_FAULTS = {"idle", "parked_threads", "cpu_starved"}
_SETTLE_SECONDS = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="Default: all.")
    parser.add_argument("--venv", type=Path, default=user_cache_path("fleetprof") / "answers-venv")
    parser.add_argument("--show", action="store_true", help="Print each command's whole output.")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - {case.name for case in CASES}:
        parser.error(f"there is no case {min(unknown)}")
    cases = [case for case in CASES if case.name in arguments.cases or not arguments.cases]
    _install(arguments.venv)
    found = clean = 0
    with support.Service() as service:
        service.start()
        for case in cases:
            text, raised = _run(service, case, arguments.venv, healthy=False)
            is_found = bool(re.search(rf"(?i)\b{case.planted}\b", "\n".join(text.splitlines()[:3])))
            # A headline can also name a rank only to say where it is.
            is_found &= bool(raised) or not case.planted.startswith("rank ")
            twin_text, faults = _run(service, case, arguments.venv, healthy=True)
            found, clean = found + is_found, clean + (not faults)
            twin = f"twin raised {', '.join(faults)}" if faults else "twin clean"
            verdict = "found" if is_found else "MISSED"
            print(f"{case.framework:11}{case.name:22}{case.command:20}{verdict:8}{twin}", flush=True)
            for output, is_wrong in ((text, not is_found), (twin_text, faults)):
                if arguments.show or is_wrong:
                    print(output, flush=True)
    print(f"Found {found} of {len(cases)} faults. {clean} of {len(cases)} twins were clean.")


def _install(venv: Path) -> None:
    if not venv.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    requirements = Path(__file__).with_name("requirements.txt")
    subprocess.run([venv / "bin/pip", "install", "--quiet", "--requirement", requirements], check=True)


def _run(service: Any, case: Case, venv: Path, *, healthy: bool) -> tuple[str, list[str]]:
    """What the command prints, and the faults in its summary."""
    label = f"run={uuid.uuid4().hex}"
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        program = Program(case, healthy, venv, folder, label, cleanup)
        STARTERS[case.framework](program)
        time.sleep(_SETTLE_SECONDS)
        done = service.cli(*case.command.split(), *program.targets)
        program.check()
    if done.returncode:
        return done.stderr, ["an error"]
    summary = json.loads(service.cli("show", done.stdout.split()[-1], "--json").stdout)
    faults = [finding["code"] for finding in summary["findings"] if finding["code"] not in _NOT_FAULTS]
    return done.stdout, faults + [name for name in ("outliers", "missing_ranks") if summary[name]]


if __name__ == "__main__":
    main()
