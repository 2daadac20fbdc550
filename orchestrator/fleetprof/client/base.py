"""What `Client` and `AsyncClient` share: their constructor, and the flows that return plain data."""

import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, TypeAlias, Unpack
from urllib.parse import quote

from fleetprof.client import flows
from fleetprof.client.api import Flow, Write
from fleetprof.client.config import find_address
from fleetprof.client.errors import invalid_request
from fleetprof.client.flows import Model
from fleetprof.client.jobs import Handle
from fleetprof.client.options import BatchOptions, Filters, as_list, batch_body, history_params
from fleetprof.client.plain import Json, pairs
from fleetprof.client.session import RETRY_SECONDS, TIMEOUT_SECONDS, AsyncSession, Session
from fleetprof.model.alerts import AlertReceipt
from fleetprof.model.destinations import Destination, NewDestination
from fleetprof.model.diff import Diff
from fleetprof.model.formats import format_for_path
from fleetprof.model.health import Health, Part
from fleetprof.model.nodes import Diagnosis, Node, PlannedTarget, Process
from fleetprof.model.recorders import DEFAULT_KEEP, Recorder
from fleetprof.model.records import BatchRecord, Page, ProfileRecord
from fleetprof.model.rules import Rule, RuleChanges

# An id, a unique prefix of one, or what `submit`, `get`, `profiles` or `batches` returned.
Capture: TypeAlias = str | Handle | ProfileRecord | BatchRecord


def _id_of(capture: Capture) -> str:
    if isinstance(capture, Handle):
        return capture.id
    if isinstance(capture, ProfileRecord):
        return capture.profiling_id
    return capture.batch_id if isinstance(capture, BatchRecord) else capture


def named_path(noun: str, name: str) -> str:
    """The API's path of a rule, a recorder or a destination."""
    # A name of only dots, or with a slash, would reach another route.
    if not name.strip(".") or "/" in name:
        raise invalid_request(f"{name!r} is not the name of a {noun}.", f"`fleetprof {noun}s` lists them.")
    return f"/{noun}s/{quote(name, safe='', errors='replace')}"


class BaseClient:
    _session_class: ClassVar[type[Session | AsyncSession]]

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: float = TIMEOUT_SECONDS,
        retry_for: float = RETRY_SECONDS,
    ) -> None:
        self._session = self._session_class(find_address(url, token, ca_file), timeout, retry_for)
        self._api = self._session.api

    def _list(self, page: type[Model], path: str, params: Json, limit: int | None = None) -> Flow[Model]:
        return flows.parse(page, (yield from flows.list_all(self._api, path, params, limit)))

    def _fetch(self, model: type[Model], *request: Any, **options: Any) -> Flow[Model]:
        """The `request` and its `options` are the arguments of `Api.call`."""
        return flows.parse(model, (yield from self._api.json(*request, **options)))

    def _put(self, model: type[Model], noun: str, body: Json, replace: bool, **options: Any) -> Flow[Model]:
        method, path = ("PUT", named_path(noun, body["name"])) if replace else ("POST", f"/{noun}s")
        return self._fetch(model, method, path, body=body, **options)

    def _profiles(self, *, limit: int | None = 50, **filters: Unpack[Filters]) -> Flow[Page[ProfileRecord]]:
        """The history, newest first. `limit=None` reads all of it."""
        return self._list(Page[ProfileRecord], "/profiles", history_params(filters), limit)

    def _batches(self, *, limit: int | None = 50, **filters: Unpack[Filters]) -> Flow[Page[BatchRecord]]:
        """The history of batches, newest first."""
        return self._list(Page[BatchRecord], "/batches", history_params(filters), limit)

    def _nodes(self, *, labels: Mapping[str, str] | None = None) -> Flow[Page[Node]]:
        return self._list(Page[Node], "/nodes", {"label": pairs(labels)})

    def _workers(self) -> Flow[Page[Part]]:
        return self._list(Page[Part], "/workers", {})

    def _health(self) -> Flow[Health]:
        """What is wrong with the service, and the recent readings of its parts."""
        return self._fetch(Health, "GET", "/health")

    def _rules(self) -> Flow[Page[Rule]]:
        """The rules, and what each has done lately."""
        return self._list(Page[Rule], "/rules", {})

    def _apply_rules(self, rules: Sequence[Json], *, prune: bool = False) -> Flow[RuleChanges]:
        """Creates or replaces these rules, all or none. `prune` deletes all others."""
        return self._fetch(RuleChanges, "PUT", "/rules", body={"rules": list(rules), "prune": prune})

    def _delete_rule(self, name: str) -> Flow[None]:
        """Its captures stay until they expire."""
        yield from self._api.call("DELETE", named_path("rule", name))

    def _recorders(self) -> Flow[Page[Recorder]]:
        """The recorders, and how many processes each records."""
        return self._list(Page[Recorder], "/recorders", {})

    def _add_recorder(
        self,
        name: str,
        *,
        match: str | None = None,
        labels: Mapping[str, str] | None = None,
        nodes: str | Sequence[str] | None = None,
        keep: float | str = DEFAULT_KEEP,
        native: bool = False,
        notify: str | Sequence[str] = (),
        replace: bool = False,
    ) -> Flow[Recorder]:
        """Has the agents remember the last `keep` of these processes. They start within a few seconds."""
        selector = {"match": match, "labels": dict(labels or {}), "nodes": as_list(nodes)}
        body = {"name": name, "selector": selector, "keep": keep, "native": native, "notify": notify}
        return self._put(Recorder, "recorder", body, replace)

    def _delete_recorder(self, name: str) -> Flow[None]:
        """The agents drop what only this recorder kept."""
        yield from self._api.call("DELETE", named_path("recorder", name))

    def _send_alert(self, labels: Mapping[str, str]) -> Flow[AlertReceipt]:
        """Sends an alert that begins now, as Alertmanager would. The rules that match it capture."""
        alert = {"labels": dict(labels), "startsAt": datetime.now(UTC).isoformat()}
        return self._fetch(AlertReceipt, "POST", "/hooks/alertmanager", body={"alerts": [alert]})

    def _destinations(self) -> Flow[Page[Destination]]:
        """The destinations, and how their deliveries are going."""
        return self._list(Page[Destination], "/destinations", {})

    def _add_destination(
        self,
        name: str,
        url: str,
        *,
        format: str | None = None,
        secret: str | None = None,
        replace: bool = False,
    ) -> Flow[NewDestination]:
        """If a secret is generated, only this reply has it."""
        body = {"name": name, "url": url, "secret": secret, **({"format": format} if format else {})}
        return self._put(NewDestination, "destination", body, replace, idempotent=False)

    def _test_destination(self, name: str) -> Flow[Destination]:
        """Sends a test message. Raises `delivery_failed` if the destination doesn't take it."""
        return self._fetch(Destination, "POST", f"{named_path('destination', name)}/test", idempotent=False)

    def _delete_destination(self, name: str) -> Flow[None]:
        yield from self._api.call("DELETE", named_path("destination", name))

    def _processes(
        self,
        *,
        match: str | None = None,
        labels: Mapping[str, str] | None = None,
        nodes: str | Sequence[str] | None = None,
    ) -> Flow[Page[Process]]:
        """Python processes as they are now. A node that doesn't answer is among the `warnings`."""
        params = {"match": match, "label": pairs(labels), "node_id": as_list(nodes)}
        return self._list(Page[Process], "/processes", params)

    def _dry_run(self, kind: str = "cpu", **options: Unpack[BatchOptions]) -> Flow[Page[PlannedTarget]]:
        """The processes that `submit_batch` would profile."""
        return flows.parse(Page[PlannedTarget], (yield from self._dry_run_json(kind, options)))

    def _dry_run_json(self, kind: str, options: Mapping[str, Any]) -> Flow[Json]:
        body = {**batch_body(kind, options), "dry_run": True, "idempotency_key": None}
        return flows.submit(self._api, "batches", body)

    def _doctor(self, *, node_id: str | None = None, pid: int | None = None) -> Flow[Diagnosis]:
        """Runs on the node the checks that come before a capture, without profiling."""
        return self._fetch(Diagnosis, "GET", "/doctor", {"node_id": node_id, "pid": pid})

    def _diff(
        self,
        base: Capture,
        new: Capture,
        *,
        max_regression: float | None = None,
        app: str | Sequence[str] = (),
    ) -> Flow[Diff]:
        """Compares two profiles or batches of one kind. It waits for both to end."""
        params = yield from self._diff_params(base, new, max_regression, app)
        return (yield from self._fetch(Diff, "GET", "/diff", params, extra_seconds=flows.RENDER_SECONDS))

    def _save_diff(
        self,
        base: Capture,
        new: Capture,
        path: str | os.PathLike[str],
        *,
        max_regression: float | None = None,
        app: str | Sequence[str] = (),
    ) -> Flow[Path]:
        """Writes the comparison to a .txt, .md, .svg, .html or .summary.json file."""
        format, path = format_for_path(path), os.path.expanduser(path)
        params = {"format": format, **(yield from self._diff_params(base, new, max_regression, app))}
        reply = yield from self._api.call("GET", "/diff", params, extra_seconds=flows.RENDER_SECONDS)
        yield Write(path, reply.content)
        return Path(path)

    def _diff_params(
        self, base: Capture, new: Capture, max_regression: float | None, app: str | Sequence[str]
    ) -> Flow[Json]:
        params: Json = {"max_regression": max_regression, "app": as_list(app)}
        for name, side in (("base", base), ("new", new)):
            job = Handle(self._session, (yield from flows.find(self._api, _id_of(side))))
            params[name] = (yield from job._wait()).id
        return params
