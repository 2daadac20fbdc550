"""What agents will refuse, going by their heartbeats. An agent that doesn't say is taken to allow it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fleetprof.common.errors import Problem
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import KINDS
from fleetprof.model.options import OPTIONS
from fleetprof.model.rules import RuleSpec
from fleetprof.store.nodes import KnownNode


class Refusal(NamedTuple):
    # The kind or the option.
    name: str
    subject: str
    # None if only a newer agent would allow it.
    flag: str | None

    def problem(self, where: str) -> Problem:
        remedy = f"Start the agent with `{self.flag}`." if self.flag else "Upgrade the agent."
        detail = f"{self.subject} are off on {where}."
        return Problem(code=ErrorCode.KIND_NOT_ALLOWED, detail=detail, remedy=remedy)


def refusals_of(node: KnownNode) -> Iterator[Refusal]:
    kinds, options = node.registration.kinds, node.registration.options
    for name, kind in KINDS.items():
        if name in kinds or (not kinds and options is None):
            continue
        if kind.permission:
            yield Refusal(name, kind.permission.subject, kind.permission.flag)
        else:
            yield Refusal(name, f"{kind.label} captures", f"--allow-kind {name}")
    for name, option in OPTIONS.items():
        if options is None or name in options:
            continue
        if option.permission:
            yield Refusal(name, option.permission.subject, option.permission.flag)
        else:
            yield Refusal(name, f"Captures with `{name}`", None)


def rule_refusal(spec: RuleSpec, nodes: Sequence[KnownNode], *, by_all: bool = False) -> Problem | None:
    """Why nodes that the rule selects will refuse its capture. With `by_all`, only if every one will."""
    asked = {spec.capture.kind, *filter(spec.capture.uses, OPTIONS)}
    selected = [node for node in nodes if node.online and node.may_match(spec.selector)]
    refusing = {node.node_id: each for node in selected for each in refusals_of(node) if each.name in asked}
    if not refusing or (by_all and len(refusing) < len(selected)):
        return None
    first = next(iter(refusing.values()))
    names = [node_id for node_id, each in refusing.items() if each == first]
    return first.problem(f"node{'s' * (len(names) > 1)} {shorten(', '.join(names), 200)}")
