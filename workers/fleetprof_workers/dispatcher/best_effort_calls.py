"""Short calls to agents that may fail: a cancel is sent again later, and an unreleased result expires."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from fleetprof.agent_client import Agents, Endpoint
from fleetprof_workers.dispatcher.reachability import SHORT_CALL_SECONDS, Defer

# An older agent needs a call for each member of a cancelled batch. Sent at once, they would all time out.
_MAX_IN_FLIGHT_PER_AGENT = 64
_CLOSE_SECONDS = 0.5


class BestEffortCall(NamedTuple):
    method: str
    request: object
    on_failure: Callable[[], None] = lambda: None
    on_reply: Callable[[Any], None] = lambda _: None


@dataclass
class _AgentQueue:
    waiting: deque[BestEffortCall] = field(default_factory=deque)
    # gRPC cancels a call whose future nobody holds.
    in_flight: set[Any] = field(default_factory=set)


class BestEffortCalls:
    def __init__(self, agents: Agents, defer: Defer) -> None:
        self._agents, self._defer = agents, defer
        self._queues: dict[Endpoint, _AgentQueue] = {}

    def send(self, endpoint: Endpoint, call: BestEffortCall, *, urgent: bool) -> None:
        queue = self._queues.setdefault(endpoint, _AgentQueue())
        (queue.waiting.appendleft if urgent else queue.waiting.append)(call)
        self._start_waiting(endpoint, queue)

    def close(self) -> None:
        deadline = time.monotonic() + _CLOSE_SECONDS
        futures = [future for queue in self._queues.values() for future in queue.in_flight]
        while not all(future.done() for future in futures) and time.monotonic() < deadline:
            time.sleep(0.01)

    def _start_waiting(self, endpoint: Endpoint, queue: _AgentQueue) -> None:
        while queue.waiting and len(queue.in_flight) < _MAX_IN_FLIGHT_PER_AGENT:
            call = queue.waiting.popleft()
            on_done = self._defer(partial(self._on_done, endpoint, call))
            queue.in_flight.add(
                self._agents.start_call(endpoint, call.method, call.request, SHORT_CALL_SECONDS, on_done)
            )
        if not queue.in_flight:
            del self._queues[endpoint]

    def _on_done(self, endpoint: Endpoint, call: BestEffortCall, future: Any) -> None:
        queue = self._queues[endpoint]
        if future.exception():
            # The waiting calls would fail in the same way.
            for failed in (call, *queue.waiting):
                failed.on_failure()
            queue.waiting.clear()
        else:
            call.on_reply(future.result())
        queue.in_flight.remove(future)
        self._start_waiting(endpoint, queue)
