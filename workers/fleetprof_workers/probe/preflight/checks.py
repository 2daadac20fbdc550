"""The checks that come before attaching. Each failure names its cause."""

from fleetprof.common.errors import FleetprofError
from fleetprof.common.masking.text import mask_command
from fleetprof.common.process_key import ProcessKey, boot_id
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.preflight import policy
from fleetprof_workers.probe.preflight.permissions import check_permission
from fleetprof_workers.probe.preflight.readable_names import give_readable_name
from fleetprof_workers.probe.process.ancestry import starter_of
from fleetprof_workers.probe.process.interpreter import build_suffix, python_descendants, recognise
from fleetprof_workers.probe.process.labels import labels_of
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.settings import ProbeSettings
from fleetprof_workers.probe.wording import profiler

NEWEST_PYTHON = (3, 15)
# Covers the 10 ms resolution of a process's start time, and a small step of the store's clock.
_AGE_SLACK_SECONDS = 0.1


def admit(
    settings: ProbeSettings, pid: int, *, process_key: str = "", request_age: float = 0.0
) -> TargetProcess:
    """Returns a live process that we may read. It need not be Python: `subprocesses` can start at a shell."""
    target = identify(_pid_of(process_key, pid) if process_key else pid, request_age)
    policy.check_target(settings, target)
    check_permission(target)
    give_readable_name(settings, target)
    return target


def identify(pid: int, request_age: float = 0.0) -> TargetProcess:
    stat, status = procfs.stat(pid), procfs.status(pid)
    if stat is None or "Uid" not in status:
        raise FleetprofError(
            ErrorCode.NO_SUCH_PROCESS,
            f"No process has pid {pid} on this node.",
            f"{ErrorCode.NO_SUCH_PROCESS.default_remedy} "
            "A process in a container has another pid on the node than inside it.",
        )
    if (owner := int(status["Tgid"])) != pid:
        raise FleetprofError(
            ErrorCode.NO_SUCH_PROCESS,
            f"{pid} is the id of a thread of process {owner}, not of a process.",
            f"Profile pid {owner}; `--thread {procfs.inner_id(owner, pid)}` then shows this thread alone.",
        )
    if stat.is_dead:
        raise FleetprofError(
            ErrorCode.NO_SUCH_PROCESS,
            f"Pid {pid} is a zombie: it has exited, and its parent, pid {stat.parent}, has not collected it.",
            f"Nothing is left to profile. If zombies pile up, look at pid {stat.parent}.",
        )
    if stat.age_seconds + _AGE_SLACK_SECONDS < request_age:
        raise FleetprofError(
            ErrorCode.TARGET_CHANGED,
            f"Pid {pid} was reused: the process that has it now started after the request was made.",
        )
    interpreter = recognise(pid)
    arguments = procfs.arguments(pid)
    labels = labels_of(pid)
    return TargetProcess(
        pid=pid,
        start_ticks=stat.start_ticks,
        uid=int(status["Uid"].split()[1]),
        arguments=arguments if any(arguments) else [f"[{stat.name}]"],
        interpreter=interpreter,
        python=interpreter.version_text if interpreter else "",
        labels=labels.shown,
        hidden_labels=labels.hidden,
        parent_pid=starter_of(pid),
        forked=stat.is_fork,
        build_suffix=build_suffix(pid, interpreter),
    )


def _pid_of(text: str, likely_pid: int) -> int:
    key = ProcessKey.parse(text)
    if key and key.boot_id == boot_id():
        for pid in [likely_pid] if likely_pid else procfs.pids():
            stat = procfs.stat(pid)
            started_then = stat and stat.start_ticks == key.start_ticks
            if started_then and procfs.process_key(pid, key.start_ticks) == key:
                return pid
    if likely_pid and procfs.stat(likely_pid):
        raise FleetprofError(
            ErrorCode.TARGET_CHANGED,
            f"Pid {likely_pid} belongs to another process than the one that the request named.",
        )
    raise FleetprofError(ErrorCode.NO_SUCH_PROCESS, "The process that the request named has exited.")


def exited(target: TargetProcess) -> FleetprofError:
    return FleetprofError(ErrorCode.NO_SUCH_PROCESS, f"Pid {target.pid} exited before it could be read.")


def check_supported(target: TargetProcess) -> None:
    interpreter = target.interpreter
    if interpreter and interpreter.implementation != "cpython":
        raise unsupported(target, interpreter.implementation)
    if interpreter and interpreter.version and interpreter.version > NEWEST_PYTHON:
        raise unsupported(target, f"Python {interpreter.version_text}")


def unsupported(target: TargetProcess, what: str) -> FleetprofError:
    return FleetprofError(
        ErrorCode.UNSUPPORTED_PYTHON,
        f"Pid {target.pid} runs {what}, which py-spy can't read.",
        f"Run it on CPython 3.8 to {NEWEST_PYTHON[0]}.{NEWEST_PYTHON[1]}, or upgrade {profiler()}.",
    )


def not_python(target: TargetProcess) -> FleetprofError:
    detail = f"Pid {target.pid} is not a Python process: it runs `{shorten(target.command, 120)}`."
    below = python_descendants(target.pid)
    if not below:
        return FleetprofError(ErrorCode.NOT_PYTHON, detail)
    named = "; ".join(f"{pid} (`{shorten(mask_command(procfs.arguments(pid)), 80)}`)" for pid in below[:10])
    more = f" and {len(below) - 10} more" if len(below) > 10 else ""
    return FleetprofError(
        ErrorCode.NOT_PYTHON,
        f"{detail} Its Python descendants: {named}{more}.",
        f"Profile pid {below[0]}, or all of them with `subprocesses`.",
    )
