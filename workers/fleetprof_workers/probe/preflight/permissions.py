"""Checks that the kernel lets the agent read a process, and explains a refusal."""

import os
from dataclasses import dataclass

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.users import user_name
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.wording import profiler, the_profiler, worded

_GIVE_CAPABILITY = (
    "give the agent CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH (`cap_add` in Docker, "
    "`securityContext.capabilities` in Kubernetes, `AmbientCapabilities` in systemd)"
)


def as_root() -> str:
    return worded("run the agent as root", "give --sudo")


@dataclass(frozen=True)
class Rights:
    """The agent's privileges, as far as they affect ptrace."""

    uid: int
    # The agent has CAP_SYS_PTRACE.
    may_trace_any: bool
    # Yama's ptrace_scope; 0 where Yama is absent.
    yama_scope: int

    @classmethod
    def current(cls) -> "Rights":
        scope = procfs.read_text("/proc/sys/kernel/yama/ptrace_scope").strip()
        return cls(os.geteuid(), bool(procfs.capabilities("self") & procfs.CAP_SYS_PTRACE), int(scope or 0))


def check_permission(target: TargetProcess) -> None:
    if is_denied(target.pid):
        raise explain_refusal(target, Rights.current())


def is_denied(pid: int) -> bool:
    try:
        os.close(os.open(f"/proc/{procfs.live_thread(pid)}/mem", os.O_RDONLY))
    except (ProcessLookupError, FileNotFoundError):
        pass
    except PermissionError:
        # The files of a process that is exiting belong to root.
        return bool((stat := procfs.stat(pid)) and stat.virtual_bytes)
    return False


def explain_refusal(target: TargetProcess, rights: Rights) -> FleetprofError:
    pid = target.pid
    own_user, owner = user_name(rights.uid), user_name(target.uid)
    get_rights = worded(f"Run the agent as root, or {_GIVE_CAPABILITY}.", "Give --sudo.")
    if rights.yama_scope >= 3:
        detail = "Yama's ptrace_scope is 3 on this node, which forbids attaching to any process."
        remedy = (
            "Set kernel.yama.ptrace_scope to 2 or lower and reboot; the kernel can't lower it while running."
        )
    elif rights.may_trace_any:
        detail = f"{the_profiler()} has CAP_SYS_PTRACE, yet the kernel refused access to pid {pid}."
        remedy = (
            "Give it CAP_DAC_READ_SEARCH too. If it has that, a security policy blocks it: allow ptrace in "
            f"{profiler()}'s AppArmor, SELinux or seccomp profile, and run it in the host's user namespace."
        )
    elif rights.uid == 0:
        detail = (
            f"{the_profiler()} runs as root but lacks the capability CAP_SYS_PTRACE, needed for pid {pid}."
        )
        remedy = worded(
            f"Restart the agent, and {_GIVE_CAPABILITY}.", "Run it where root has that capability."
        )
    elif rights.uid != target.uid:
        detail = f"Pid {pid} belongs to another user, {owner}, and {profiler()} runs as {own_user}."
        remedy = get_rights + worded(
            f" Without root, run an agent as {owner} and start the program with `fleetprof exec -- COMMAND`.",
            f" Or log in as {owner}.",
        )
    elif rights.yama_scope == 2:
        detail = "Yama's ptrace_scope is 2 on this node, so attaching needs CAP_SYS_PTRACE."
        remedy = get_rights
    elif rights.yama_scope == 1:
        detail = f"Yama's ptrace_scope is 1 on this node, and pid {pid} has not opted in to being profiled."
        remedy = f"Start the program with `fleetprof exec -- COMMAND`, or {as_root()}."
    else:
        detail = (
            f"Pid {pid} and {profiler()} both run as {owner}, but the kernel refused access. The process has "
            "changed user or group, holds capabilities, or made itself undumpable."
        )
        remedy = f"{get_rights} Or start the program directly as {owner}, with `fleetprof exec -- COMMAND`."
    return FleetprofError(ErrorCode.PERMISSION_DENIED, detail, remedy)
