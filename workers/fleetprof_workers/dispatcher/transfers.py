"""Streaming large results from agents, under a budget of bytes for the whole worker."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from fleetprof.agent_client import Agents, Endpoint
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.dispatcher.reachability import Post

_THREADS = 16
# So that an agent that has gone silent holds up few of the threads, and little of the budget.
_STREAMS_PER_AGENT = 2
# Generous, since only an agent that still answers pings gets this long.
_TIMEOUT_SECONDS = 300.0


@dataclass(slots=True, eq=False)
class Transfer:
    profiling_id: str
    endpoint: Endpoint
    size: int
    # Called on the worker's thread, unless the transfer has been released.
    done: Callable[[Future[bytes]], None]
    stream: Any = None
    released: bool = False


class Transfers:
    """A result counts against the budget from the start of its transfer until `release`. For one thread."""

    def __init__(self, agents: Agents, budget_bytes: int, post: Post) -> None:
        self._agents, self._budget_bytes, self._post = agents, budget_bytes, post
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="transfer")
        self._waiting: dict[Endpoint, deque[Transfer]] = {}
        self._streaming: list[Transfer] = []
        self._held_bytes = 0

    def fetch(self, transfer: Transfer, *, urgent: bool) -> None:
        line = self._waiting.setdefault(transfer.endpoint, deque())
        if urgent:
            line.appendleft(transfer)
            self._waiting = {transfer.endpoint: line, **self._waiting}
        else:
            line.append(transfer)
        self._start_what_fits()

    def release(self, transfers: Iterable[Transfer]) -> None:
        for transfer in transfers:
            transfer.released = True
            if transfer.stream:
                transfer.stream.cancel()
                transfer.stream = None
                self._held_bytes -= transfer.size
        self._start_what_fits()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _start_what_fits(self) -> None:
        while len(self._streaming) < _THREADS and (transfer := self._next()):
            # A result larger than the whole budget goes alone.
            if self._held_bytes and self._held_bytes + transfer.size > self._budget_bytes:
                return
            # Agents take turns.
            line = self._waiting.pop(transfer.endpoint)
            line.popleft()
            if line:
                self._waiting[transfer.endpoint] = line
            self._start(transfer)

    def _next(self) -> Transfer | None:
        busy = [transfer.endpoint for transfer in self._streaming]
        for endpoint, line in list(self._waiting.items()):
            while line and line[0].released:
                line.popleft()
            if not line:
                del self._waiting[endpoint]
            elif busy.count(endpoint) < _STREAMS_PER_AGENT:
                return line[0]
        return None

    def _start(self, transfer: Transfer) -> None:
        self._held_bytes += transfer.size
        self._streaming.append(transfer)
        transfer.stream = self._agents.stub(transfer.endpoint).FetchResult(
            pb.FetchResultRequest(profiling_id=transfer.profiling_id),
            timeout=_TIMEOUT_SECONDS,
            metadata=transfer.endpoint.metadata,
        )
        download = self._pool.submit(_download, transfer.stream, transfer.size)
        download.add_done_callback(lambda done: self._post(partial(self._downloaded, transfer, done)))

    def _downloaded(self, transfer: Transfer, download: Future[bytes]) -> None:
        self._streaming.remove(transfer)
        if not transfer.released:
            transfer.done(download)
        self._start_what_fits()


def _download(stream: Any, size: int) -> bytes:
    chunks, received = [], 0
    for part in stream:
        chunks.append(part.chunk)
        received += len(chunks[-1])
        if received > size:
            break
    if received != size:
        raise ValueError(f"it announced a result of {size} bytes and sent {received}")
    return b"".join(chunks)
