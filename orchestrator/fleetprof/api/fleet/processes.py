"""Lists the processes of many agents concurrently, and filters them by a selector."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from fleetprof.agent_client import Agents
from fleetprof.common.errors import FleetprofError, Notice, Problem
from fleetprof.common.globs import has_labels
from fleetprof.common.masking.fields import mask_selector
from fleetprof.common.text import plural, shorten
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.nodes import PlannedTarget, Process, Stall
from fleetprof.model.options import WINDOW_OPTIONS
from fleetprof.model.requests import Selector
from fleetprof.model.selection import Term, selects, terms_of
from fleetprof.store.nodes import KnownNode, Nodes, last_to_leave
from fleetprof_protos.v1 import reporter_pb2 as pb

_WARNINGS_SHOWN = 50
_PROCESSES_REMEMBERED = 20_000


@dataclass
class ProcessListing:
    """The nodes' replies. A process that two agents see is listed twice, its own agent's entry first."""

    nodes: dict[str, KnownNode] = field(default_factory=dict)
    processes: list[Process] = field(default_factory=list)
    # By node id: why the node didn't answer.
    missing_nodes: dict[str, Problem] = field(default_factory=dict)
    notes: list[Notice] = field(default_factory=list)
    # If every node that could match has left: how the last one did.
    why_no_node: str = ""
    # By node id and process key: the selectors' terms that a process meets with its hidden values.
    met_terms: dict[tuple[str, str], set[Term]] = field(default_factory=dict)

    @property
    def warnings(self) -> list[Notice]:
        missing = [Notice(code=why.code, detail=why.detail) for why in self.missing_nodes.values()]
        found = [*missing, *self.notes]
        if len(found) > _WARNINGS_SHOWN:
            rest = Notice(
                code=WarningCode.MORE_WARNINGS, detail=f"{len(found) - _WARNINGS_SHOWN:,} more are left out."
            )
            return [*found[:_WARNINGS_SHOWN], rest]
        return found

    def met_by(self, process: Process) -> set[Term]:
        return self.met_terms.get((process.node_id, process.process_key), set())

    def select(self, selector: Selector, caller_key: str = "") -> list[Process]:
        nodes = {node_id for node_id, node in self.nodes.items() if node.may_match(selector)}
        return deduplicate(
            process
            for process in self.processes
            if process.node_id in nodes and process.process_key != caller_key
            if selects(selector, process, self.met_by(process))
        )


def deduplicate(processes: Iterable[Process]) -> list[Process]:
    first: dict[str, Process] = {}
    for process in processes:
        first.setdefault(process.process_key, process)
    return sorted(first.values(), key=lambda process: (process.node_id, process.pid))


def no_match(selector: Selector, listing: ProcessListing) -> Problem:
    answered = [node_id for node_id in listing.nodes if node_id not in listing.missing_nodes]
    outdated = [why for why in listing.missing_nodes.values() if why.code == ErrorCode.UPGRADE_NEEDED]
    if outdated and not answered:
        return outdated[0]
    searched = len({process.process_key for process in listing.processes})
    detail = f"No Python process has {shorten(str(selector), 300)}. "
    if answered:
        names = shorten(", ".join(answered), 200)
        detail += f"Searched {plural(searched, 'process')} on {plural(len(answered), 'node')} ({names})."
    else:
        detail += f"No node that could match is online. {listing.why_no_node}".rstrip()
    if listing.missing_nodes:
        detail += f" Not searched: {shorten(', '.join(listing.missing_nodes), 200)}."
    if answered and mask_selector(given := selector.model_dump()) != given:
        detail += (
            " The mask hides a part of this selector. A hidden value matches only whole, and a password or"
            " token in a command never does. Leave it out, or write it as `fleetprof ps` shows it."
        )
    return FleetprofError(ErrorCode.NO_MATCH, detail).problem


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
    ) -> ProcessListing:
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
        listing = ProcessListing(nodes={node.node_id: node for node in asked})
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
