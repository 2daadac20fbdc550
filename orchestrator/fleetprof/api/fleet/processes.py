"""Lists the processes of many agents concurrently, and filters them by a selector."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from fleetprof.agent_client import Agents
from fleetprof.common.errors import FleetprofError, Notice
from fleetprof.common.globs import has_labels
from fleetprof.model.listing import ProcessListing
from fleetprof.model.nodes import PlannedTarget, Process, Stall
from fleetprof.model.options import WINDOW_OPTIONS
from fleetprof.model.requests import Selector
from fleetprof.model.selection import terms_of
from fleetprof.store.nodes import KnownNode, Nodes, last_to_leave
from fleetprof_protos.v1 import reporter_pb2 as pb

_PROCESSES_REMEMBERED = 20_000


@dataclass
class AgentListing(ProcessListing):
    # The nodes that were asked.
    known: dict[str, KnownNode] = field(default_factory=dict)


class ProcessLister:
    def __init__(self, nodes: Nodes, agents: Agents, timeout: float) -> None:
        self._nodes, self._agents, self._timeout = nodes, agents, timeout
        self._last_listed: OrderedDict[tuple[str, str | None], Process] = OrderedDict()

    def describe(self, target: PlannedTarget) -> PlannedTarget:
        """Adds what this API last listed of it, which is all that can be known once it has exited.

        It goes by `process_key`, since a pid may have been reused.
        """
        process = self._last_listed.get((target.node_id, target.process_key))
        if process is None or target.error or target.pid not in (None, process.pid):
            return target
        return target.model_copy(update={"command": process.command, "labels": process.labels})

    async def collect(
        self,
        selectors: Sequence[Selector],
        scope: dict[str, str],
        *,
        measure_cpu: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> AgentListing:
        """Asks each node that has the labels in `scope` and may match any of the selectors, once.

        If a capture's `options` look back, processes that have ended since its window began are included.
        """
        window = {name: value for name, value in (options or {}).items() if name in WINDOW_OPTIONS}
        candidates = [
            node
            for node in await self._nodes.all()
            if has_labels(node.labels, scope) and any(node.may_match(selector) for selector in selectors)
        ]
        asked = [node for node in candidates if node.is_expected]
        listing = AgentListing(nodes={node.node_id: node.labels for node in asked})
        listing.known = {node.node_id: node for node in asked}
        if candidates and not asked:
            listing.why_no_node = last_to_leave(candidates).why_offline
        seen: list[tuple[bool, Process]] = []
        terms = [terms_of(filter(node.may_match, selectors)) for node in asked]
        requests = (
            pb.ListProcessesRequest(
                measure_cpu=measure_cpu,
                terms=[pb.SelectorTerm(label=label, text=text) for label, text in each],
                **window,
            )
            for each in terms
        )
        replies = await asyncio.gather(*map(self._list_node, asked, requests))
        for node, sent, reply in zip(asked, terms, replies, strict=True):
            if isinstance(reply, FleetprofError):
                listing.missing_nodes[node.node_id] = reply.problem
                continue
            listing.notes += [
                Notice(code=n.code, detail=f"Node {node.node_id}: {n.detail}") for n in reply.warnings
            ]
            seen += [(not listed.in_agent_namespace, _process(node, listed)) for listed in reply.processes]
            listing.met_terms |= {
                (node.node_id, listed.process_key): {sent[index] for index in listed.met_terms}
                for listed in reply.processes
                if listed.met_terms
            }
        listing.processes = [process for _, process in sorted(seen, key=lambda pair: pair[0])]
        self._remember(listing.processes)
        return listing

    def _remember(self, processes: Iterable[Process]) -> None:
        for process in processes:
            key = process.node_id, process.process_key
            self._last_listed[key] = process
            self._last_listed.move_to_end(key)
        while len(self._last_listed) > _PROCESSES_REMEMBERED:
            self._last_listed.popitem(last=False)

    async def _list_node(
        self, node: KnownNode, request: pb.ListProcessesRequest
    ) -> pb.ListProcessesReply | FleetprofError:
        if error := node.protocol_error():
            return error
        # A silent node is still tried, because only its heartbeats may be lost.
        timeout = self._timeout if node.online else min(self._timeout, 1.0)
        try:
            reply: pb.ListProcessesReply = await self._agents.call(
                node.endpoint, "ListProcesses", request, timeout
            )
        except FleetprofError as error:
            return error
        return reply


def _process(node: KnownNode, listed: pb.ListedProcess) -> Process:
    # Only the fields that the agent set, so that a missing reading is None and not 0.
    fields = {field.name: value for field, value in listed.ListFields()}
    fields.update(pid=listed.pid, process_key=listed.process_key, labels={**listed.labels, **node.labels})
    fields["started_at"] = datetime.fromtimestamp(listed.started_at, UTC)
    if "stall" in fields:
        fields["stall"] = Stall.model_validate(listed.stall, from_attributes=True)
    return Process(node_id=node.node_id, **fields)
