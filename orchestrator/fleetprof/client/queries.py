"""The clients' methods that return plain data. Each is written once, as a flow."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

from fleetprof.client import flows
from fleetprof.client.api import Api, Flow, Write
from fleetprof.client.flows import Json
from fleetprof.client.jobs import Handle
from fleetprof.client.options import BatchOptions, Filters, batch_body, globs, history_params
from fleetprof.model.diff import Diff
from fleetprof.model.formats import format_for_path
from fleetprof.model.health import Health, Part
from fleetprof.model.nodes import Diagnosis, Node, PlannedTarget, Process
from fleetprof.model.records import BatchRecord, Page, ProfileRecord
from fleetprof.model.rules import Rule, RuleChanges

# Each page of processes asks every agent again, so they are as large as the API allows.
STATE_PAGE = 10_000


class Queries:
    _api: Api

    def _profiles(self, *, limit: int | None = 50, **filters: Unpack[Filters]) -> Flow[Page[ProfileRecord]]:
        """The history, newest first. `limit=None` reads all of it."""
        page = yield from flows.listing(self._api, "/profiles", history_params(filters), limit)
        return flows.parse(Page[ProfileRecord], page)

    def _batches(self, *, limit: int | None = 50, **filters: Unpack[Filters]) -> Flow[Page[BatchRecord]]:
        """The history of batches, newest first."""
        page = yield from flows.listing(self._api, "/batches", history_params(filters), limit)
        return flows.parse(Page[BatchRecord], page)

    def _nodes(self, *, labels: Mapping[str, str] | None = None) -> Flow[Page[Node]]:
        page = yield from flows.listing(self._api, "/nodes", {"label": flows.pairs(labels)}, page=STATE_PAGE)
        return flows.parse(Page[Node], page)

    def _workers(self) -> Flow[Page[Part]]:
        page = yield from flows.listing(self._api, "/workers", {}, page=STATE_PAGE)
        return flows.parse(Page[Part], page)

    def _health(self) -> Flow[Health]:
        """What is wrong with the service, and the recent readings of its parts."""
        return flows.parse(Health, (yield from self._api.json("GET", "/health")))

    def _rules(self) -> Flow[Page[Rule]]:
        """The rules, and what each has done lately."""
        return flows.parse(Page[Rule], (yield from flows.listing(self._api, "/rules", {})))

    def _apply_rules(self, rules: Sequence[Json], *, prune: bool = False) -> Flow[RuleChanges]:
        """Creates or replaces these rules, all or none. `prune` deletes all others."""
        changes = yield from self._api.json("PUT", "/rules", body={"rules": list(rules), "prune": prune})
        return flows.parse(RuleChanges, changes)

    def _processes(
        self,
        *,
        match: str | None = None,
        labels: Mapping[str, str] | None = None,
        nodes: str | Sequence[str] | None = None,
    ) -> Flow[Page[Process]]:
        """Python processes as they are now. A node that doesn't answer is among the `warnings`."""
        params = {"match": match, "label": flows.pairs(labels), "node_id": globs(nodes)}
        page = yield from flows.listing(self._api, "/processes", params, page=STATE_PAGE)
        return flows.parse(Page[Process], page)

    def _dry_run(self, kind: str = "cpu", **options: Unpack[BatchOptions]) -> Flow[Page[PlannedTarget]]:
        """Who `submit_batch` would profile."""
        page = yield from flows.submit(self._api, "batches", {**batch_body(kind, options), "dry_run": True})
        return flows.parse(Page[PlannedTarget], page)

    def _doctor(self, *, node_id: str | None = None, pid: int | None = None) -> Flow[Diagnosis]:
        """The checks that come before a capture, run on the node without profiling."""
        found = yield from self._api.json("GET", "/doctor", {"node_id": node_id, "pid": pid})
        return flows.parse(Diagnosis, found)

    def _diff(
        self, base: str | Handle, new: str | Handle, *, max_regression: float | None = None
    ) -> Flow[Diff]:
        """Compares two profiles or batches of one kind. It waits for both to end."""
        params = yield from self._diff_params(base, new, max_regression)
        found = yield from self._api.json("GET", "/diff", params, extra_seconds=flows.RENDER_SECONDS)
        return flows.parse(Diff, found)

    def _save_diff(
        self,
        base: str | Handle,
        new: str | Handle,
        path: str | os.PathLike[str],
        *,
        max_regression: float | None = None,
    ) -> Flow[Path]:
        """Writes the comparison to a .txt, .md, .svg, .html or .summary.json file."""
        params = {
            "format": format_for_path(path),
            **(yield from self._diff_params(base, new, max_regression)),
        }
        reply = yield from self._api.call("GET", "/diff", params, extra_seconds=flows.RENDER_SECONDS)
        yield Write(flows.file_path(path), reply.content)
        return Path(flows.file_path(path))

    def _diff_params(self, base: str | Handle, new: str | Handle, max_regression: float | None) -> Flow[Json]:
        ids = [side.id if isinstance(side, Handle) else side for side in (base, new)]
        for id in ids:
            record = yield from flows.find(self._api, id)
            flows.raise_for_failure((yield from flows.until_final(self._api, record)))
        return {
            "base": flows.checked_id(ids[0]),
            "new": flows.checked_id(ids[1]),
            "max_regression": max_regression,
        }
