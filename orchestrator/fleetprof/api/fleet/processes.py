"""Asking agents for their processes, all at once, and picking those that a selector means."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from fleetprof.agent_client import Agents
from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.common.globs import has_labels, matches, matches_any
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.nodes import Process
from fleetprof.model.requests import Selector
from fleetprof.store.nodes import KnownNode, Nodes
from fleetprof_protos.v1 import reporter_pb2 as pb

_WARNINGS_SHOWN = 50


@dataclass
class Survey:
    """What the nodes answered. Where two agents see one process it is here twice, its own agent's first."""

    nodes: dict[str, KnownNode] = field(default_factory=dict)
    processes: list[Process] = field(default_factory=list)
    # Why each node that didn't answer didn't.
    missing_nodes: dict[str, str] = field(default_factory=dict)
    notes: list[Notice] = field(default_factory=list)

    @property
    def warnings(self) -> list[Notice]:
        missing = [
            Notice(code=ErrorCode.AGENT_UNREACHABLE, detail=why) for why in self.missing_nodes.values()
        ]
        found = [*missing, *self.notes]
        if len(found) > _WARNINGS_SHOWN:
            rest = Notice(
                code=WarningCode.MORE_WARNINGS, detail=f"{len(found) - _WARNINGS_SHOWN:,} more are left out."
            )
            return [*found[:_WARNINGS_SHOWN], rest]
        return found

    def select(self, selector: Selector, asker: str = "") -> list[Process]:
        nodes = {node_id for node_id, node in self.nodes.items() if may_hold(node, selector)}
        return once_each(
            process
            for process in self.processes
            if process.node_id in nodes and process.process_key != asker
            if meets(process, selector) and not _is_ours(process, selector)
        )


def meets(process: Process, selector: Selector) -> bool:
    """For a process on a node that `may_hold` it."""
    return (selector.match or "") in process.command and has_labels(process.labels, selector.labels)


def _is_ours(process: Process, selector: Selector) -> bool:
    """fleetprof's own processes are selected only by name. A CLI's command line holds the `match` itself."""
    role = process.labels.get("role", "")
    if not role.startswith("fleetprof-") or selector.labels.get("role", "").startswith("fleetprof"):
        return False
    return role == "fleetprof-cli" or not (selector.match or "").startswith("fleetprof")


def once_each(processes: Iterable[Process]) -> list[Process]:
    first: dict[str, Process] = {}
    for process in processes:
        first.setdefault(process.process_key, process)
    return sorted(first.values(), key=lambda process: (process.node_id, process.pid))


def may_hold(node: KnownNode, selector: Selector | None) -> bool:
    """A process can add labels to its node's, but can't change them."""
    if selector is None:
        return True
    return (not selector.nodes or matches_any(node.node_id, selector.nodes)) and all(
        matches(node.labels[key], glob) for key, glob in selector.labels.items() if key in node.labels
    )


class Fleet:
    def __init__(self, nodes: Nodes, agents: Agents, timeout: float) -> None:
        self._nodes, self._agents, self._timeout = nodes, agents, timeout

    async def survey(
        self, selector: Selector | None, scope: dict[str, str], *, measure_cpu: bool = False
    ) -> Survey:
        """Asks the nodes that have the labels of `scope` and may hold what the selector means."""
        asked = [
            node
            for node in await self._nodes.all()
            if node.is_expected and has_labels(node.labels, scope) and may_hold(node, selector)
        ]
        survey = Survey(nodes={node.node_id: node for node in asked})
        seen: list[tuple[bool, Process]] = []
        replies = await asyncio.gather(*(self._ask(node, measure_cpu) for node in asked))
        for node, reply in zip(asked, replies, strict=True):
            if isinstance(reply, FleetprofError):
                survey.missing_nodes[node.node_id] = reply.detail
                continue
            survey.notes += [
                Notice(code=n.code, detail=f"Node {node.node_id}: {n.detail}") for n in reply.warnings
            ]
            seen += [(not listed.in_agent_namespace, _process(node, listed)) for listed in reply.processes]
        survey.processes = [process for _, process in sorted(seen, key=lambda pair: pair[0])]
        return survey

    async def _ask(self, node: KnownNode, measure_cpu: bool) -> pb.ListProcessesReply | FleetprofError:
        # A silent node is still tried, since it may be only its heartbeats that are lost.
        timeout = self._timeout if node.online else min(self._timeout, 1.0)
        request = pb.ListProcessesRequest(measure_cpu=measure_cpu)
        try:
            reply: pb.ListProcessesReply = await self._agents.ask(
                node.endpoint, "ListProcesses", request, timeout
            )
        except FleetprofError as error:
            return error
        return reply


def _process(node: KnownNode, listed: pb.ListedProcess) -> Process:
    return Process(
        node_id=node.node_id,
        pid=listed.pid,
        parent_pid=listed.parent_pid,
        process_key=listed.process_key,
        user=listed.user,
        command=listed.command,
        python=listed.python,
        labels={**listed.labels, **node.labels},
        started_at=datetime.fromtimestamp(listed.started_at, UTC),
        cpu_seconds=listed.cpu_seconds,
        cpu_share=listed.cpu_share if listed.HasField("cpu_share") else None,
        rss_bytes=listed.rss_bytes,
        memory_limit_bytes=listed.memory_limit_bytes or None,
        memory_used_bytes=listed.memory_used_bytes or None,
    )
