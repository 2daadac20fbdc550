"""Transfers of large results from agents, within one byte budget for the whole worker."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from fleetprof.agent_client import Agents, Endpoint
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.dispatcher.reachability import Defer

# Of results in memory at once.
_BUDGET_BYTES = 128 * 2**20
_THREADS = 16
# Keeps one silent agent from occupying most of the threads or of the budget.
_STREAMS_PER_AGENT = 2
# Long, because a transfer is cancelled much sooner if its agent stops answering pings.
_TIMEOUT_SECONDS = 300.0


@dataclass(slots=True, eq=False)
class Transfer:
    profiling_id: str
    endpoint: Endpoint
    size: int
    # Called on the worker's main thread, unless the transfer has been released.
    done: Callable[[Future[bytes]], None]
    stream: Any = None
    released: bool = False


class Transfers:
    """A result counts against the budget from the start of its transfer until `release`. Not thread-safe."""

    def __init__(self, agents: Agents, defer: Defer) -> None:
        self._agents, self._defer = agents, defer
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="transfer")
        self._waiting: dict[Endpoint, deque[Transfer]] = {}
        self._streaming: list[Transfer] = []
        self._held_bytes = 0

    def fetch(self, transfer: Transfer, *, urgent: bool) -> None:
        queue = self._waiting.setdefault(transfer.endpoint, deque())
        if urgent:
            queue.appendleft(transfer)
            self._waiting = {transfer.endpoint: queue, **self._waiting}
        else:
            queue.append(transfer)
        self._start_waiting()

    def release(self, transfers: Iterable[Transfer]) -> None:
        for transfer in transfers:
            transfer.released = True
            if transfer.stream:
                transfer.stream.cancel()
                transfer.stream = None
                self._held_bytes -= transfer.size
        self._start_waiting()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _start_waiting(self) -> None:
        while len(self._streaming) < _THREADS and (transfer := self._next()):
            # A result larger than the whole budget is transferred alone.
            if self._held_bytes and self._held_bytes + transfer.size > _BUDGET_BYTES:
                return
            # Round robin: this agent's queue moves to the back.
            queue = self._waiting.pop(transfer.endpoint)
            queue.popleft()
            if queue:
                self._waiting[transfer.endpoint] = queue
            self._start(transfer)

    def _next(self) -> Transfer | None:
        busy = [transfer.endpoint for transfer in self._streaming]
        for endpoint, queue in list(self._waiting.items()):
            while queue and queue[0].released:
                queue.popleft()
            if not queue:
                del self._waiting[endpoint]
            elif busy.count(endpoint) < _STREAMS_PER_AGENT:
                return queue[0]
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
        download.add_done_callback(self._defer(partial(self._on_done, transfer)))

    def _on_done(self, transfer: Transfer, download: Future[bytes]) -> None:
        self._streaming.remove(transfer)
        if not transfer.released:
            transfer.done(download)
        self._start_waiting()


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
