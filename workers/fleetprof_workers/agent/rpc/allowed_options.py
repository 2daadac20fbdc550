"""Refuses a kind or an option that the agent's operator has not allowed."""

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import KINDS, Permission
from fleetprof.model.options import OPTIONS, CaptureOptions
from fleetprof_workers.agent.settings import AgentSettings


def check_options(settings: AgentSettings, options: CaptureOptions) -> None:
    node = settings.node_id
    if (needed := KINDS[options.kind].permission) and not settings.grants(needed):
        raise _refusal(node, needed, f"Start the agent (or `fleetprof up`) with {needed.flag}.")
    if options.kind not in settings.kinds:
        raise FleetprofError(
            ErrorCode.KIND_NOT_ALLOWED,
            f"Node {node} allows only these kinds: {', '.join(settings.kinds)}.",
            f"Use one of them, or start the agent with --allow-kind {options.kind} too.",
        )
    for name, option in OPTIONS.items():
        if (needed := option.permission) and options.uses(name) and not settings.grants(needed):
            raise _refusal(node, needed, f"Ask without `{name}`, or start the agent with {needed.flag}.")


def _refusal(node: str, needed: Permission, remedy: str) -> FleetprofError:
    detail = f"{needed.subject} are off on node {node}, since {needed.reason}."
    return FleetprofError(ErrorCode.KIND_NOT_ALLOWED, detail, remedy)
