"""The registered nodes."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from fleetprof.agent_client import Endpoint
from fleetprof.common.amounts import format_seconds
from fleetprof.common.errors import FleetprofError
from fleetprof.model.nodes import Node, Registration
from fleetprof.model.protocol import PROTOCOL, upgrade_needed
from fleetprof.model.requests import Selector
from fleetprof.model.selection import node_may_match
from fleetprof.runtime.credentials import digest
from fleetprof.store.audit import audit_entry
from fleetprof.store.connection import Repository
from fleetprof.store.stored_record import to_time

# Nodes often leave a fleet for good. After this much silence, a node is no longer reported as missing.
_GONE_AFTER_SECONDS = 600


def agent_proof(secret: str, instance: str) -> str:
    return digest(f"{secret} {instance}")


def endpoint_of(node_id: str, registration: Registration) -> Endpoint:
    given = registration.model_dump(include=set(Endpoint._fields))
    given["host"] = registration.host or ""
    return Endpoint(node_id=node_id, **given)


@dataclass(frozen=True)
class KnownNode:
    node_id: str
    registration: Registration
    seen_at: datetime
    online: bool
    silent_seconds: float

    @property
    def is_expected(self) -> bool:
        """Whether it should be answering: it has neither signed off nor been silent for long."""
        return not self.registration.stopping and self.silent_seconds < _GONE_AFTER_SECONDS

    @property
    def labels(self) -> dict[str, str]:
        return self.registration.labels

    @property
    def ip(self) -> str:
        try:
            return str(ipaddress.ip_address(self.registration.host or ""))
        except ValueError:
            return self.registration.source_ip

    @property
    def addresses(self) -> set[str]:
        """Those by which a user or an alert may name it."""
        return {self.ip, self.registration.host_address or self.ip}

    @property
    def endpoint(self) -> Endpoint:
        return endpoint_of(self.node_id, self.registration)

    @property
    def status(self) -> str:
        return "online" if self.online else "stopped" if self.registration.stopping else "silent"

    @property
    def why_offline(self) -> str:
        how = "was stopped" if self.registration.stopping else "went silent"
        return f"The agent of node {self.node_id} {how} {format_seconds(round(self.silent_seconds))} ago."

    def protocol_error(self) -> FleetprofError | None:
        protocol = self.registration.protocol
        return None if protocol == PROTOCOL else upgrade_needed(f"agent of node {self.node_id}", protocol)

    def may_match(self, selector: Selector) -> bool:
        return node_may_match(selector, self.node_id, self.labels)

    def public(self, refusals: dict[str, str]) -> Node:
        """The node as the API shows it, without the agent's secret."""
        shown = self.registration.model_dump(
            include={"host", "port", "tls", "instance", "labels", "versions", "protocol", "kinds", "options"}
        )
        shown.update(host_address=self.registration.host_address)
        shown.update(allows_recording=self.registration.recording is not None, refusals=refusals)
        return Node(node_id=self.node_id, status=self.status, ip=self.ip, last_seen_at=self.seen_at, **shown)


def last_to_leave(offline: Iterable[KnownNode]) -> KnownNode:
    return min(offline, key=lambda node: node.silent_seconds)


class Nodes(Repository):
    async def register(
        self, node_id: str, registration: Registration, replaces: str = ""
    ) -> Registration | None:
        """If another instance holds this id, and is not `replaces`, returns its registration instead."""
        holder = await self._database.run(
            "register",
            node_id=node_id,
            instance=registration.instance,
            proof=agent_proof(registration.secret, registration.instance),
            registration=registration.model_dump_json(),
            stopped=int(registration.stopping),
            replaces=replaces,
        )
        return Registration.model_validate_json(holder) if holder else None

    async def get(self, node_id: str) -> KnownNode | None:
        return next(iter(await self._read([node_id])), None)

    async def all(self) -> list[KnownNode]:
        return sorted(await self._read(None), key=lambda node: node.node_id)

    async def forget(self, node_id: str, by: str) -> None:
        await self._database.run(
            "forget_node", node_id=node_id, audit=audit_entry(by, "forget_node", node_id)
        )

    async def _read(self, node_ids: list[str] | None) -> list[KnownNode]:
        found = await self._database.run("nodes", node_ids=node_ids)
        return [
            KnownNode(id.decode(), Registration.model_validate_json(data), to_time(seen), bool(up), age / 1e6)
            for id, data, seen, up, age in found
        ]
