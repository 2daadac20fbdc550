"""Checks that the kernel lets the agent read a process, and explains a refusal."""

import os
from dataclasses import dataclass

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.linux.users import user_name
from fleetprof_workers.agent.process.target import TargetProcess

_GIVE_CAPABILITY = (
    "give the agent CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH (`cap_add` in Docker, "
    "`securityContext.capabilities` in Kubernetes, `AmbientCapabilities` in systemd)"
)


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
    try:
        os.close(os.open(f"/proc/{procfs.live_thread(target.pid)}/mem", os.O_RDONLY))
    except (ProcessLookupError, FileNotFoundError):
        pass
    except PermissionError:
        # The files of a process that is exiting belong to root.
        if (stat := procfs.stat(target.pid)) and stat.virtual_bytes:
            raise explain_refusal(target, Rights.current()) from None


def explain_refusal(target: TargetProcess, rights: Rights) -> FleetprofError:
    pid = target.pid
    agent_user, owner = user_name(rights.uid), user_name(target.uid)
    if rights.yama_scope >= 3:
        detail = "Yama's ptrace_scope is 3 on this node, which forbids attaching to any process."
        remedy = (
            "Set kernel.yama.ptrace_scope to 2 or lower and reboot; the kernel can't lower it while running."
        )
    elif rights.may_trace_any:
        detail = f"The agent has CAP_SYS_PTRACE, yet the kernel refused access to pid {pid}."
        remedy = (
            "Give it CAP_DAC_READ_SEARCH too. If it has that, a security policy blocks it: allow ptrace in "
            "the agent's AppArmor, SELinux or seccomp profile, and run it in the host's user namespace."
        )
    elif rights.uid == 0:
        detail = f"The agent runs as root but lacks the capability CAP_SYS_PTRACE, needed for pid {pid}."
        remedy = f"Restart the agent, and {_GIVE_CAPABILITY}."
    elif rights.uid != target.uid:
        detail = f"Pid {pid} belongs to another user, {owner}, and the agent runs as {agent_user}."
        remedy = (
            f"Run the agent as root, or {_GIVE_CAPABILITY}. Without root, run an agent as {owner} and "
            "start the program with `fleetprof exec -- COMMAND`."
        )
    elif rights.yama_scope == 2:
        detail = "Yama's ptrace_scope is 2 on this node, so attaching needs CAP_SYS_PTRACE."
        remedy = f"Run the agent as root, or {_GIVE_CAPABILITY}."
    elif rights.yama_scope == 1:
        detail = f"Yama's ptrace_scope is 1 on this node, and pid {pid} has not opted in to being profiled."
        remedy = "Start the program with `fleetprof exec -- COMMAND`, or run the agent as root."
    else:
        detail = (
            f"Pid {pid} and the agent both run as {owner}, but the kernel refused access. The process has "
            "changed user or group, holds capabilities, or made itself undumpable."
        )
        remedy = (
            f"Run the agent as root, or {_GIVE_CAPABILITY}. Or start the program directly as {owner}, "
            "with `fleetprof exec -- COMMAND`."
        )
    return FleetprofError(ErrorCode.PERMISSION_DENIED, detail, remedy)
