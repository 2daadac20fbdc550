"""The registered nodes."""

from dataclasses import dataclass
from datetime import datetime

from fleetprof.agents import Endpoint
from fleetprof.model.nodes import Node, Registration
from fleetprof.store.connection import Database
from fleetprof.store.stored import to_time


def endpoint_of(node_id: str, registration: Registration) -> Endpoint:
    host = registration.host or ""
    return Endpoint(
        node_id, registration.instance, host, registration.port, registration.tls, registration.secret
    )


@dataclass(frozen=True)
class KnownNode:
    node_id: str
    registration: Registration
    seen_at: datetime
    online: bool

    @property
    def endpoint(self) -> Endpoint:
        return endpoint_of(self.node_id, self.registration)

    @property
    def status(self) -> str:
        return "online" if self.online else "stopped" if self.registration.stopping else "silent"

    def public(self) -> Node:
        """Without the agent's secret."""
        shown = self.registration.model_dump(
            include={"port", "tls", "instance", "labels", "versions", "kinds"}
        )
        ip = self.registration.host or ""
        return Node(node_id=self.node_id, status=self.status, ip=ip, last_seen_at=self.seen_at, **shown)


class Nodes:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def register(
        self, node_id: str, registration: Registration, replaces: str = ""
    ) -> Registration | None:
        """Gives the rival instead, where another instance is online under this id and isn't `replaces`."""
        rival = await self._database.run(
            "register",
            node_id=node_id,
            instance=registration.instance,
            registration=registration.model_dump_json(),
            stopped=int(registration.stopping),
            replaces=replaces,
        )
        return Registration.model_validate_json(rival) if rival else None

    async def get(self, node_id: str) -> KnownNode | None:
        return next(iter(await self._read([node_id])), None)

    async def all(self) -> list[KnownNode]:
        return sorted(await self._read(None), key=lambda node: node.node_id)

    async def _read(self, node_ids: list[str] | None) -> list[KnownNode]:
        return [
            KnownNode(
                node_id.decode(), Registration.model_validate_json(registration), to_time(seen), bool(online)
            )
            for node_id, registration, seen, online in await self._database.run("nodes", node_ids=node_ids)
        ]
