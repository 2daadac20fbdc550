"""Explains why py-spy failed. `doctor` shows these errors too, so no remedy may be to run it."""

import re
import signal
from contextlib import suppress

from fleetprof.common.errors import FleetprofError
from fleetprof.common.python_files import LIBRARY
from fleetprof.common.text import printable, shorten
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.preflight.permissions import Rights, explain_refusal
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.supervised.runner import SupervisedChild

_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Its log, its progress bar and its greeting.
_NOISE = re.compile(r" (INFO|DEBUG) |\d+/\d{6}\b|Sampling process")
_OUR_SAMPLER = "The builtin sampler may read it. That needs an agent without --sampler py-spy."


def failure(target: TargetProcess, run: SupervisedChild) -> FleetprofError:
    """The error for a py-spy run that produced no output."""
    text = _ESCAPES.sub("", run.text)
    if not target.is_alive():
        return checks.exited(target)
    if run.timed_out:
        return FleetprofError(
            ErrorCode.ATTACH_TIMEOUT,
            f"py-spy couldn't read pid {target.pid} in time, and was stopped.",
            f"A thread may be stuck in the kernel, or the node overloaded. {_OUR_SAMPLER}",
        )
    if "Unsupported" in text:
        return checks.unsupported(target, f"Python {target.python}".strip())
    if target.interpreter is None:
        return checks.not_python(target)
    if re.search("Permission [Dd]enied|Operation not permitted|EPERM", text):
        return explain_refusal(target, Rights.current())
    if "Failed to find python version" in text and not _was_replaced(target):
        return checks.not_python(target)
    cause, remedy = _cause(target, run.status, text)
    detail = f"py-spy couldn't read pid {target.pid}: {cause}."
    said = [line.strip() for line in text.splitlines() if line.strip() and not _NOISE.search(line)]
    if said:
        detail += f" It said: {printable(shorten(' '.join(said[-6:]), 400)).rstrip('.')}."
    return FleetprofError(ErrorCode.PROFILER_FAILED, detail, remedy)


def _cause(target: TargetProcess, status: int | None, text: str) -> tuple[str, str]:
    """A clause, and its remedy."""
    if status is None:
        return "it couldn't be started, or its supervisor was killed", (
            "Check the agent's limits on memory and processes, and that it may run the py-spy program."
        )
    if status == -signal.SIGKILL:
        return "it was killed by SIGKILL", (
            "If `dmesg` shows an OOM kill, give the agent more memory, or ask for a lower `rate`. "
            "Otherwise look for what else on the node kills processes."
        )
    if status < 0:
        return f"it was ended by signal {-status} ({signal.strsignal(-status)})", _OUR_SAMPLER
    if procfs.live_thread(target.pid) != target.pid:
        return "the process's main thread has exited", _OUR_SAMPLER
    if _was_replaced(target):
        return "its Python was deleted or replaced on disk after it started", (
            f"Restart the process. {_OUR_SAMPLER}"
        )
    if "os error 2)" in text:
        return "a file that the process has loaded can't be found", _OUR_SAMPLER
    if "Failed to find a python interpreter" in text:
        return "it found no interpreter, as happens when a stack is over 4,096 frames deep", _OUR_SAMPLER
    return "the cause is unknown", _OUR_SAMPLER


def _was_replaced(target: TargetProcess) -> bool:
    with suppress(OSError):
        libraries = [line for line in procfs.maps(target.pid).splitlines() if LIBRARY.search(line)]
        return any(path.endswith(" (deleted)") for path in libraries or [procfs.executable(target.pid)])
    return False
