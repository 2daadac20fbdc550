"""The checks that a target must pass before anything is injected into it."""

import asyncio
import os
import re
from contextlib import suppress
from pathlib import Path

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import format_bytes
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.probe import arch
from fleetprof_workers.probe.capture.context import NodeResources
from fleetprof_workers.probe.kinds.memory import builds
from fleetprof_workers.probe.linux import cgroups, procfs
from fleetprof_workers.probe.linux.users import user_name
from fleetprof_workers.probe.preflight import checks, policy
from fleetprof_workers.probe.process.interpreter import recognise
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.base import Sampler
from fleetprof_workers.probe.settings import ProbeSettings
from fleetprof_workers.probe.supervised.runner import find_program
from fleetprof_workers.probe.wording import the_profiler, worded

# For memray and the modules that it imports, the part of the capture file that it maps, and a margin.
NEEDED_BYTES = 48 * 2**20
_CAP_SETGID, _CAP_SETUID = 1 << 6, 1 << 7
_SECCOMP_STRICT = "1"
_LAUNCH_SECONDS = 3.0
_WITHOUT_CAPABILITY = {
    "CAP_SETUID and CAP_SETGID": "{we} can't switch to user {user} to read the capture of pid {pid}.",
    "CAP_DAC_OVERRIDE": "{we} may read pid {pid}, but gdb also needs to write to its memory.",
    "CAP_KILL": "{we} may not signal pid {pid}, which is how gdb stops its threads.",
    "CAP_SYS_ADMIN": "Pid {pid} has its own network namespace, which has to be entered to talk to it.",
}


def find_gdb(settings: ProbeSettings) -> str:
    if found := find_program(settings.gdb):
        return found
    raise FleetprofError(
        ErrorCode.TOOL_MISSING,
        f"{the_profiler()} can't find the program `{settings.gdb}`, which memory profiles need.",
        f"Install it on the node, as with `apt-get install gdb`{worded(', or give its path with --gdb')}.",
    )


async def check_target(node: NodeResources, sampler: Sampler, target: TargetProcess) -> Path | None:
    """Returns the result of `builds.locate`. The target is not paused."""
    if not arch.IS_KNOWN:
        raise FleetprofError(
            ErrorCode.KIND_NOT_ALLOWED,
            "Memory profiles work only on x86-64 and arm64.",
            "Use another kind.",
        )
    await _wait_for_launcher(target)
    policy.check_target(node.settings, target)
    try:
        # The probe waits for an interpreter that is still starting, and reads its version.
        await sampler.probe(target)
    except FleetprofError as error:
        if error.code not in (ErrorCode.PROFILER_FAILED, ErrorCode.TOOL_MISSING) or not target.version:
            raise
    try:
        extension = builds.locate(node.settings, target)
        _check_capabilities(target)
    except (FileNotFoundError, ProcessLookupError):
        raise checks.exited(target) from None
    check_state(target)
    _check_free_memory(target)
    return extension


async def _wait_for_launcher(target: TargetProcess) -> None:
    """A command that has just been started may be a script that is about to exec Python."""
    while not target.interpreter and (stat := procfs.stat(target.pid)) and stat.age_seconds < _LAUNCH_SECONDS:
        await asyncio.sleep(0.02)
        if recognise(target.pid) and target.is_alive():
            now = checks.identify(target.pid)
            target.interpreter, target.python = now.interpreter, now.python
            target.arguments, target.uid = now.arguments, now.uid


def _check_capabilities(target: TargetProcess) -> None:
    held = procfs.capabilities("self")
    if target.uid != os.geteuid() and ~held & (_CAP_SETUID | _CAP_SETGID):
        raise missing_capability(target, "CAP_SETUID and CAP_SETGID")
    try:
        os.close(os.open(f"/proc/{target.pid}/mem", os.O_RDWR))
    except PermissionError:
        raise missing_capability(target, "CAP_DAC_OVERRIDE") from None
    try:
        os.kill(target.pid, 0)
    except PermissionError:
        # gdb would stop one thread, and then wait forever for the others.
        raise missing_capability(target, "CAP_KILL") from None
    if not target.shares_namespace("net") and not held & procfs.CAP_SYS_ADMIN:
        raise missing_capability(target, "CAP_SYS_ADMIN")


def missing_capability(target: TargetProcess, capability: str) -> FleetprofError:
    detail = _WITHOUT_CAPABILITY[capability].format(
        we=the_profiler(), pid=target.pid, user=user_name(target.uid)
    )
    alternative = ", or run an agent in the target's pod" if capability == "CAP_SYS_ADMIN" else ""
    return FleetprofError(
        ErrorCode.PERMISSION_DENIED,
        detail,
        worded(f"Give the agent {capability}{alternative}.", "Give --sudo."),
    )


def _unsafe(target: TargetProcess, reason: str, remedy: str) -> FleetprofError:
    return FleetprofError(
        ErrorCode.TARGET_UNSAFE, f"Pid {target.pid} {reason}, so nothing was injected.", remedy
    )


def check_state(target: TargetProcess) -> None:
    if not target.is_alive():
        raise checks.exited(target)
    if reason := target.reason_not_to_pause():
        raise _unsafe(target, reason, "Resume it, or wait until the tracer has detached. A dump still works.")
    if _is_frozen(target):
        raise _unsafe(target, "is frozen", "Thaw its cgroup, as with `docker unpause`.")
    if procfs.live_thread(target.pid) != target.pid:
        raise _unsafe(target, "has lost its main thread, which gdb needs", "Use another kind.")
    if procfs.status(target.pid).get("Seccomp") == _SECCOMP_STRICT:
        raise _unsafe(target, "is in seccomp's strict mode, which would kill it", "Use another kind.")


def _is_frozen(target: TargetProcess) -> bool:
    # Under cgroup v1, Linux 6.1 and later freeze a sleeping thread where it is, so its wchan shows nothing.
    # The wchan still counts, since the agent may not see the target's cgroup.
    return cgroups.is_frozen(cgroups.membership(target.pid), cgroups.mounts_of("freezer")) or bool(
        re.search("freezer|refrigerator", procfs.read_text(f"/proc/{target.pid}/wchan"))
    )


def _check_free_memory(target: TargetProcess) -> None:
    free = cgroups.free_bytes(target.pid)
    if free is not None and free < NEEDED_BYTES:
        raise _unsafe(
            target,
            f"is within {format_bytes(free)} of its cgroup's memory limit, and memray needs up to "
            f"{format_bytes(NEEDED_BYTES)}",
            "Raise the limit for a while, or profile a younger process before it grows this far.",
        )


def visible_pid(target: TargetProcess) -> int:
    """The pid under which the target finds itself in its own /proc."""
    with suppress(OSError):
        if os.stat(f"/proc/{target.pid}/root/proc").st_dev == os.stat("/proc").st_dev:
            return target.pid
    return target.key.inner_pid if not target.shares_namespace("pid") else target.pid
