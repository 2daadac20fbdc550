"""Names a worker that multiprocessing has spawned after the program that it works for."""

from fleetprof_workers.probe.preflight import policy
from fleetprof_workers.probe.process.ancestry import named_ancestor
from fleetprof_workers.probe.process.interpreter import recognise
from fleetprof_workers.probe.process.roles import is_multiprocessing_command
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.settings import ProbeSettings


def give_readable_name(settings: ProbeSettings, target: TargetProcess) -> None:
    """Such as `uvicorn-worker of python -m uvicorn shop:app`, unless the command line will do."""
    role = target.labels.get("role", "")
    if role in ("", "multiprocessing-helper") or not is_multiprocessing_command(target.arguments):
        return
    pid = named_ancestor(target.pid)
    # The command line of a process that the policy hides must not show through its children.
    if pid and recognise(pid) and (parent := policy.shown_process(settings, pid)):
        target.readable_name = f"{role} of {parent.command_line}"
        target.unmasked_name = f"{role} of {' '.join(parent.arguments)}"
