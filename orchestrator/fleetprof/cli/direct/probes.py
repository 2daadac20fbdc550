"""The probes of one command, and the processes that they see."""

import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from rich.text import Text

from fleetprof.cli.direct import replies
from fleetprof.cli.direct.connection import Dialer
from fleetprof.cli.output import terminal
from fleetprof.common.errors import FleetprofError, Notice, ProfilingFailed
from fleetprof.common.text import plural, printable, shorten
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.listing import ProcessListing
from fleetprof.model.nodes import Process
from fleetprof.model.probe import DeniedProcess, Greeting, NodeListing
from fleetprof.model.requests import Selector
from fleetprof.model.selection import terms_of

_MAX_TIMESTAMP = 2**33
_ZERO_IS_NONE = ("memory_limit_bytes", "memory_used_bytes")


class Probes:
    def __init__(self, dialer: Dialer, *, may_add_containers: bool) -> None:
        self._dialer, self._may_add = dialer, may_add_containers
        self.by_node = {each.route.node_id: each for each in dialer.connections}

    def greeting(self, node_id: str) -> Greeting:
        """Waits until that node's probe is ready."""
        greeting = replies.parse(Greeting, self.by_node[node_id].greeting, node_id)
        if greeting.error:
            raise ProfilingFailed(**vars(greeting.error))
        return greeting

    def collect(
        self, selector: Selector, pids: Iterable[int] = (), *, measure_cpu: bool = False
    ) -> ProcessListing:
        """If the selector, or `pids`, may mean a process that can't be read, it offers side containers."""
        chosen, terms = set(pids), terms_of([selector])

        def is_meant(denied: DeniedProcess) -> bool:
            return denied.pid in chosen if chosen else (selector.match or "") in denied.command

        listing = ProcessListing(nodes={id: each.route.labels for id, each in self.by_node.items()})
        found = self._list(list(self.by_node), listing, terms=terms, measure_cpu=measure_cpu)
        if moved := self._move_to_side_containers(found, is_meant):
            found |= self._list(moved, listing, terms=terms, measure_cpu=measure_cpu)
        for node_id, reply in found.items():
            route, listed = self.by_node[node_id].route, {each.pid for each in reply.processes}
            for each in reply.processes:
                if not route.slurm_jobs or each.labels.get("slurm_job") in route.slurm_jobs:
                    started_at = datetime.fromtimestamp(min(max(each.started_at, 0), _MAX_TIMESTAMP), UTC)
                    limits = {name: getattr(each, name) or None for name in _ZERO_IS_NONE}
                    fields = vars(each) | limits | {"node_id": node_id, "started_at": started_at}
                    listing.processes.append(Process.model_validate(fields))
                    met = {term for index, term in enumerate(terms) if index in each.met_terms}
                    listing.met_terms[node_id, each.process_key] = met
            hidden = [each for each in reply.denied if each.pid not in listed and is_meant(each)]
            if hidden and not route.slurm_jobs:
                detail = f"{plural(len(hidden), 'process')} on {node_id} that may be Python can't be read."
                warning = Notice(
                    code=WarningCode.PROCESSES_UNREADABLE, detail=f"{detail} {route.rights_remedy}"
                )
                listing.notes.append(warning)
        return listing

    def _list(self, nodes: list[str], listing: ProcessListing, **request: object) -> dict[str, NodeListing]:
        asked = {node_id: self.by_node[node_id].ask("list", **request) for node_id in nodes}
        found = {}
        for node_id, reply in asked.items():
            try:
                self.greeting(node_id)
                found[node_id] = replies.parse(NodeListing, reply, node_id)
            except FleetprofError as error:
                listing.missing_nodes[node_id] = error.problem
        return found

    def _move_to_side_containers(
        self, found: dict[str, NodeListing], is_meant: Callable[[DeniedProcess], bool]
    ) -> list[str]:
        """Returns the nodes whose probes it has replaced."""
        needs = {
            node_id: (side, denied)
            for node_id, reply in found.items()
            if (side := self.by_node[node_id].route.side_container)
            if (denied := next(filter(is_meant, reply.denied), None))
        }
        if not needs:
            return []
        side, denied = next(iter(needs.values()))
        places = shorten(", ".join(needs), 200)
        why = f"`{shorten(denied.command, 80)}` can't be read from inside {places}."
        if not (self._may_add or _agrees(why, f"fleetprof can {side.offer}.")):
            if any(len(reply.processes) > len(reply.denied) for reply in found.values()):
                return []
            raise ProfilingFailed(
                ErrorCode.PERMISSION_DENIED, why, f"With --yes, fleetprof can {side.offer}."
            )
        with ThreadPoolExecutor(16) as pool:
            routes = {id: pool.submit(s.start, self.greeting(id).python, d) for id, (s, d) in needs.items()}
        for node_id, route in routes.items():
            self.by_node[node_id].hang_up()
            self.by_node[node_id] = self._dialer.connect(route.result())
        return list(routes)


def _agrees(why: str, offer: str) -> bool:
    if not (sys.stdin.isatty() and terminal.err.is_terminal):
        return False
    # Typer's own prompt writes to stdout, which may be for JSON.
    terminal.err.print(Text(printable(f"{why} {offer} Go on? [y/N] ")), end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")
