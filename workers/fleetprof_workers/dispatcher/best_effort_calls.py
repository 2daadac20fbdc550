"""Short calls to agents that may fail: a cancel is sent again later, and an unreleased result expires."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from fleetprof.agent_client import Agents, Endpoint
from fleetprof_workers.dispatcher.reachability import SHORT_CALL_SECONDS, Defer

_CLOSE_SECONDS = 0.5


class BestEffortCalls:
    def __init__(self, agents: Agents, defer: Defer) -> None:
        self._agents, self._defer = agents, defer
        # gRPC cancels a call whose future nobody holds.
        self._in_flight: set[Any] = set()

    def send(
        self, endpoint: Endpoint, method: str, request: object, on_failure: Callable[[], None] = lambda: None
    ) -> None:
        on_done = self._defer(partial(self._on_done, on_failure))
        self._in_flight.add(self._agents.start_call(endpoint, method, request, SHORT_CALL_SECONDS, on_done))

    def close(self) -> None:
        deadline = time.monotonic() + _CLOSE_SECONDS
        while not all(future.done() for future in self._in_flight) and time.monotonic() < deadline:
            time.sleep(0.01)

    def _on_done(self, on_failure: Callable[[], None], future: Any) -> None:
        self._in_flight.remove(future)
        if future.exception():
            on_failure()
