"""The processes of many nodes, and choosing a batch's members among them."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import zip_longest

from fleetprof.common.errors import FleetprofError, Notice, Problem
from fleetprof.common.masking.fields import mask_selector
from fleetprof.common.text import plural, shorten
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.nodes import PlannedTarget, Process
from fleetprof.model.records import Makeup
from fleetprof.model.requests import Selector
from fleetprof.model.selection import Term, node_may_match, process_matches, selects

_WARNINGS_SHOWN = 50


@dataclass
class ProcessListing:
    """The nodes' replies. A process that two agents see is listed twice, its own agent's entry first."""

    # The labels of each node that was asked.
    nodes: dict[str, dict[str, str]] = field(default_factory=dict)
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
        nodes = {
            node_id for node_id, labels in self.nodes.items() if node_may_match(selector, node_id, labels)
        }
        return deduplicate(
            process
            for process in self.processes
            if process.node_id in nodes and process.process_key != caller_key
            if selects(selector, process, self.met_by(process))
        )

    def search(self, selector: Selector, user: str | None = None, pid: int | None = None) -> list[Process]:
        """For a list. Unlike `select`, it has fleetprof's own processes."""
        return deduplicate(
            process
            for process in self.processes
            if process_matches(process, selector, self.met_by(process))
            and user in (None, process.user)
            and pid in (None, process.pid)
            # A search from the command line would always find itself.
            and not (selector.match and process.labels.get("role") == "fleetprof-cli")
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


def makeup_of(members: list[PlannedTarget]) -> Makeup:
    def most_common(values: Iterable[str]) -> list[str]:
        return [shorten(value, 200) for value, _ in Counter(filter(None, values)).most_common(4)]

    return Makeup(
        commands=most_common(member.command for member in members),
        roles=most_common(member.labels.get("role", "") for member in members),
        nodes=most_common(member.node_id for member in members),
    )


def sample_of(members: list[PlannedTarget], size: int) -> tuple[list[PlannedTarget], Notice]:
    """Samples at random, round robin over the nodes, so that no node or process is always left out."""
    by_node = defaultdict(list)
    for index in random.sample(range(len(members)), len(members)):
        by_node[members[index].node_id].append(index)
    interleaved = [index for row in zip_longest(*by_node.values()) for index in row if index is not None]
    detail = f"This is a sample of {size:,} of {len(members):,} processes, spread across nodes."
    warning = Notice(code=WarningCode.SAMPLED, detail=detail)
    return [members[index] for index in sorted(interleaved[:size])], warning
