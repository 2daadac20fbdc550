"""Short calls to agents whose failure costs little: a cancel is sent again later, and spools expire."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from fleetprof.agent_client import Agents, Endpoint
from fleetprof_workers.dispatcher.reachability import SHORT_CALL_SECONDS, Post

# Thousands at once, as when a batch is cancelled, would all pass their deadlines, and hold up its pings.
_AT_ONCE_PER_AGENT = 64
_CLOSE_SECONDS = 0.5


class Errand(NamedTuple):
    method: str
    request: object
    on_failure: Callable[[], None] = lambda: None


@dataclass
class _Line:
    waiting: deque[Errand] = field(default_factory=deque)
    # gRPC cancels a call whose future nobody holds.
    under_way: set[Any] = field(default_factory=set)


class Errands:
    def __init__(self, agents: Agents, post: Post) -> None:
        self._agents, self._post = agents, post
        self._lines: dict[Endpoint, _Line] = {}

    def run(self, endpoint: Endpoint, errand: Errand, *, urgent: bool) -> None:
        line = self._lines.setdefault(endpoint, _Line())
        (line.waiting.appendleft if urgent else line.waiting.append)(errand)
        self._start_what_fits(endpoint, line)

    def close(self) -> None:
        deadline = time.monotonic() + _CLOSE_SECONDS
        futures = [future for line in self._lines.values() for future in line.under_way]
        while not all(future.done() for future in futures) and time.monotonic() < deadline:
            time.sleep(0.01)

    def _start_what_fits(self, endpoint: Endpoint, line: _Line) -> None:
        while line.waiting and len(line.under_way) < _AT_ONCE_PER_AGENT:
            self._start(endpoint, line, line.waiting.popleft())
        if not line.under_way:
            del self._lines[endpoint]

    def _start(self, endpoint: Endpoint, line: _Line, errand: Errand) -> None:
        future = getattr(self._agents.stub(endpoint), errand.method).future(
            errand.request, timeout=SHORT_CALL_SECONDS, metadata=endpoint.metadata
        )
        line.under_way.add(future)
        future.add_done_callback(lambda done: self._post(partial(self._ended, endpoint, errand, done)))

    def _ended(self, endpoint: Endpoint, errand: Errand, future: Any) -> None:
        line = self._lines[endpoint]
        line.under_way.remove(future)
        if future.exception():
            # Those behind it would fare no better.
            for failed in (errand, *line.waiting):
                failed.on_failure()
            line.waiting.clear()
        self._start_what_fits(endpoint, line)
