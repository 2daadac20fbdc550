"""Pings that show whether the agents that a worker waits for are reachable.

A capture has no deadline, because it may queue on its node. Instead, its agent must keep answering pings.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fleetprof.agent_client import Agents, Callback, Endpoint, describe
from fleetprof_protos.v1 import reporter_pb2 as pb

SHORT_CALL_SECONDS = 5.0

# Wraps a future's callback, so that it runs on the worker's main thread instead of the calling thread.
Defer = Callable[[Callback], Callback]


@dataclass
class PingState:
    answered_at: float = 0.0
    instance: str = ""
    # Why the last call failed. An answered ping clears it.
    last_error: str = ""
    # When set, every call that waits for this agent is retried, not only one probe.
    registration_changed: bool = False
    ping: Any = field(default=None, repr=False)


class Pinger:
    def __init__(self, agents: Agents, unreachable_after: float, defer: Defer) -> None:
        self._agents, self._unreachable_after, self._defer = agents, unreachable_after, defer
        self._states: dict[Endpoint, PingState] = defaultdict(PingState)

    def __getitem__(self, endpoint: Endpoint) -> PingState:
        return self._states[endpoint]

    def ping_due(self, endpoints: set[Endpoint]) -> None:
        """Pings those of these agents that are due, and forgets all other agents."""
        for endpoint in self._states.keys() - endpoints:
            del self._states[endpoint]
        due = time.monotonic() - min(2.0, self._unreachable_after / 4)
        for endpoint in endpoints:
            state = self._states[endpoint]
            if not state.ping and (state.last_error or state.answered_at < due):
                self._ping(endpoint, state)

    def _ping(self, endpoint: Endpoint, state: PingState) -> None:
        def on_done(ping: Any) -> None:
            state.ping = None
            if error := ping.exception():
                state.last_error = describe(error)
            else:
                state.answered_at, state.last_error = time.monotonic(), ""
                state.instance = ping.result().agent_instance

        timeout = min(SHORT_CALL_SECONDS, self._unreachable_after / 2)
        callback = self._defer(on_done)
        state.ping = self._agents.start_call(endpoint, "Ping", pb.PingRequest(), timeout, callback)
