"""What pings say of the agents that a worker waits for.

A capture has no deadline of its own, since it may wait its turn on the node. Its agent must answer instead.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fleetprof.agent_client import Agents, Endpoint, describe
from fleetprof_protos.v1 import reporter_pb2 as pb

SHORT_CALL_SECONDS = 5.0

# Has something run on the worker's one thread.
Post = Callable[[Callable[[], None]], None]


@dataclass
class Contact:
    answered_at: float = 0.0
    instance: str = ""
    # Why the last call to it failed, until a ping is answered.
    trouble: str = ""
    # Its node's registration has changed, so every call that waits for it is worth another look.
    has_news: bool = False
    ping: Any = field(default=None, repr=False)


class Contacts:
    def __init__(self, agents: Agents, patience: float, post: Post) -> None:
        self._agents, self._patience, self._post = agents, patience, post
        self._contacts: dict[Endpoint, Contact] = defaultdict(Contact)

    def __getitem__(self, endpoint: Endpoint) -> Contact:
        return self._contacts[endpoint]

    def keep_up(self, endpoints: set[Endpoint]) -> None:
        """Pings these where it is due, and forgets all others."""
        for endpoint in self._contacts.keys() - endpoints:
            del self._contacts[endpoint]
        due = time.monotonic() - min(2.0, self._patience / 4)
        for endpoint in endpoints:
            contact = self._contacts[endpoint]
            if not contact.ping and (contact.trouble or contact.answered_at < due):
                self._ping(endpoint, contact)

    def _ping(self, endpoint: Endpoint, contact: Contact) -> None:
        def answered() -> None:
            ping, contact.ping = contact.ping, None
            if error := ping.exception():
                contact.trouble = describe(error)
            else:
                contact.answered_at, contact.trouble = time.monotonic(), ""
                contact.instance = ping.result().agent_instance

        timeout = min(SHORT_CALL_SECONDS, self._patience / 2)
        stub = self._agents.stub(endpoint)
        contact.ping = stub.Ping.future(pb.PingRequest(), timeout=timeout, metadata=endpoint.metadata)
        contact.ping.add_done_callback(lambda _: self._post(answered))
