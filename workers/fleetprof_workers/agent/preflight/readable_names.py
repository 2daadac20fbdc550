"""Names a worker that multiprocessing has spawned after the program that it works for."""

import os

from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.preflight import policy
from fleetprof_workers.agent.process.ancestry import named_ancestor
from fleetprof_workers.agent.process.interpreter import recognise
from fleetprof_workers.agent.process.roles import is_multiprocessing_command
from fleetprof_workers.agent.process.target import TargetProcess
from fleetprof_workers.agent.settings import AgentSettings


def give_readable_name(settings: AgentSettings, target: TargetProcess) -> None:
    """Such as `uvicorn-worker of python -m uvicorn shop:app`, unless the command line will do."""
    role = target.labels.get("role", "")
    if role in ("", "multiprocessing-helper") or not is_multiprocessing_command(target.arguments):
        return
    pid = named_ancestor(target.pid)
    if pid is None or not (interpreter := recognise(pid)):
        return
    try:
        parent = TargetProcess(pid, 0, os.stat(f"/proc/{pid}").st_uid, procfs.arguments(pid), interpreter)
    except OSError:
        return
    # The command line of a process that the policy hides must not show through its children.
    if policy.allows(settings, parent):
        target.readable_name = f"{role} of {parent.command_line}"
        target.unmasked_name = f"{role} of {' '.join(parent.arguments)}"
