"""The operator's limits on which processes may be profiled."""

from fnmatch import fnmatchcase

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.users import user_name
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.settings import ProbeSettings


def allows(settings: ProbeSettings, target: TargetProcess) -> bool:
    try:
        check_target(settings, target)
    except FleetprofError:
        return False
    return True


def shown_process(settings: ProbeSettings, pid: int) -> TargetProcess | None:
    """One that a result only mentions. None if it has exited, or this agent may not profile it."""
    if not (uids := procfs.status(pid).get("Uid")):
        return None
    process = TargetProcess(pid, 0, int(uids.split()[1]), procfs.arguments(pid), None)
    return process if allows(settings, process) else None


def shown_command(settings: ProbeSettings, pid: int) -> str:
    return process.command if (process := shown_process(settings, pid)) else ""


def may_name(settings: ProbeSettings, pid: int) -> bool:
    """One that has exited can't be checked, so it is named only if the policy excludes nothing."""
    is_limited = settings.allow_user or settings.deny_command or settings.allow_command
    return not is_limited or shown_process(settings, pid) is not None


def check_target(settings: ProbeSettings, target: TargetProcess) -> None:
    user = user_name(target.uid)
    if settings.allow_user and not {user, str(target.uid)} & set(settings.allow_user):
        raise FleetprofError(
            ErrorCode.TARGET_NOT_ALLOWED,
            f"Pid {target.pid} belongs to {user}, whose processes this node's agent may not profile.",
            f"Ask its operator to add --allow-user {user}.",
        )
    command = " ".join(target.arguments)
    if any(fnmatchcase(command, glob) for glob in settings.deny_command):
        raise FleetprofError(
            ErrorCode.TARGET_NOT_ALLOWED,
            f"The command line of pid {target.pid} matches one that this node's agent may not profile.",
            "Ask its operator to change --deny-command.",
        )
    if settings.allow_command and not any(fnmatchcase(command, glob) for glob in settings.allow_command):
        raise FleetprofError(
            ErrorCode.TARGET_NOT_ALLOWED,
            f"The command line of pid {target.pid} is not among those that this node's agent may profile.",
            "Ask its operator to add it with --allow-command.",
        )
