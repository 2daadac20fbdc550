"""The operator's limits on what this agent may do."""

from fnmatch import fnmatchcase

from fleetprof.common.errors import FleetprofError
from fleetprof.model.requests import CaptureOptions
from fleetprof_workers.agent.process.target import Target, user_name
from fleetprof_workers.agent.settings import AgentSettings


def check_options(settings: AgentSettings, options: CaptureOptions) -> None:
    node = settings.node_id
    if options.kind == "memory" and not settings.allow_memory:
        raise FleetprofError(
            "kind_not_allowed",
            f"Memory profiles are off on node {node}, since they inject code into the target.",
            "Start the agent (or `fleetprof up`) with --allow-memory.",
        )
    if options.kind not in settings.kinds:
        raise FleetprofError(
            "kind_not_allowed",
            f"Node {node} allows only these kinds: {', '.join(settings.kinds)}.",
            f"Use one of them, or start the agent with --allow-kind {options.kind} too.",
        )
    if options.locals and not settings.allow_locals:
        raise FleetprofError(
            "kind_not_allowed",
            f"Local variables are off on node {node}, since they can hold secrets.",
            "Ask without `locals`, or start the agent with --allow-locals.",
        )


def allows(settings: AgentSettings, target: Target) -> bool:
    try:
        check_target(settings, target)
    except FleetprofError:
        return False
    return True


def check_target(settings: AgentSettings, target: Target) -> None:
    user = user_name(target.uid)
    if settings.allow_user and not {user, str(target.uid)} & set(settings.allow_user):
        raise FleetprofError(
            "target_not_allowed",
            f"Pid {target.pid} belongs to {user}, whose processes this node's agent may not profile.",
            f"Ask its operator to add --allow-user {user}.",
        )
    command = " ".join(target.arguments)
    if any(fnmatchcase(command, glob) for glob in settings.deny_command):
        raise FleetprofError(
            "target_not_allowed",
            f"The command line of pid {target.pid} matches one that this node's agent may not profile.",
            "Ask its operator to change --deny-command.",
        )
    if settings.allow_command and not any(fnmatchcase(command, glob) for glob in settings.allow_command):
        raise FleetprofError(
            "target_not_allowed",
            f"The command line of pid {target.pid} is not among those that this node's agent may profile.",
            "Ask its operator to add it with --allow-command.",
        )
