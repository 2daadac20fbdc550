"""What the other parts will refuse, going by their reports."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from fleetprof.common.errors import Problem
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import KINDS
from fleetprof.model.options import OPTIONS
from fleetprof.model.protocol import PROTOCOL, upgrade_needed
from fleetprof.model.rules import RuleSpec
from fleetprof.store.health import HealthStore, PartReport
from fleetprof.store.nodes import KnownNode

_CACHE_SECONDS = 1.0


class ProtocolGate:
    """Refuses a capture that would pass through a part with another protocol number."""

    def __init__(self, health: HealthStore) -> None:
        self._health = health
        self._reports: list[PartReport] = []
        self._expires_at = 0.0

    async def check(self, node: KnownNode | None = None) -> None:
        # An agent that is offline may be coming back upgraded. The worker checks the one that it finds.
        if node and node.online and (error := node.protocol_error()):
            raise error
        if time.monotonic() >= self._expires_at:
            self._reports = await self._health.apis_and_workers()
            self._expires_at = time.monotonic() + _CACHE_SECONDS
        # Any worker may take the job.
        for part in self._reports:
            if part.type == "worker" and part.status == "online" and part.vitals.protocol < PROTOCOL:
                raise upgrade_needed(f"worker {part.id[:8]}", part.vitals.protocol)


class Refusal(NamedTuple):
    """A kind or an option that an agent's operator has not allowed."""

    subject: str
    flag: str

    def problem(self, where: str) -> Problem:
        detail, remedy = f"{self.subject} are off on {where}.", f"Start the agent with `{self.flag}`."
        return Problem(code=ErrorCode.KIND_NOT_ALLOWED, detail=detail, remedy=remedy)


def refusals_of(node: KnownNode) -> dict[str, Refusal]:
    """By the name of the kind or option. Empty for an agent of another protocol, which takes no capture."""
    if node.protocol_error():
        return {}
    found = {name: Refusal(f"{kind.label} captures", f"--allow-kind {name}") for name, kind in KINDS.items()}
    for table in (KINDS, OPTIONS):
        for name, entry in table.items():
            if entry.permission:
                found[name] = Refusal(entry.permission.subject, entry.permission.flag)
    allowed = {*node.registration.kinds, *node.registration.options}
    return {name: refusal for name, refusal in found.items() if name not in allowed}


def refusal_sentences(node: KnownNode) -> dict[str, str]:
    """For `Node.refusals`."""
    problems = {name: each.problem(f"node {node.node_id}") for name, each in refusals_of(node).items()}
    if error := node.protocol_error():
        problems = dict.fromkeys(KINDS, error.problem)
    return {name: f"{problem.detail} {problem.remedy}" for name, problem in problems.items()}


def rule_refusal(spec: RuleSpec, nodes: Sequence[KnownNode], *, by_all: bool = False) -> Problem | None:
    """Why nodes that the rule selects will refuse its capture. With `by_all`, only if every one will."""
    asked = {spec.capture.kind, *filter(spec.capture.uses, OPTIONS)}
    selected = [node for node in nodes if node.online and node.may_match(spec.selector)]
    refusing = {
        node.node_id: refusal
        for node in selected
        for name, refusal in refusals_of(node).items()
        if name in asked
    }
    if not refusing or (by_all and len(refusing) < len(selected)):
        return None
    first = next(iter(refusing.values()))
    names = [node_id for node_id, each in refusing.items() if each == first]
    return first.problem(f"{'nodes' if names[1:] else 'node'} {shorten(', '.join(names), 200)}")
