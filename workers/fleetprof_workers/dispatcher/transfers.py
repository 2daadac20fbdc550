"""Streaming large results from agents, under a budget of bytes for the whole worker."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from fleetprof.agents import Agents, Endpoint
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_protos.v1.reporter_pb2_grpc import ReporterServiceStub

_THREADS = 8
# Generous, since only an agent that still answers pings gets this long.
_TIMEOUT_SECONDS = 100.0

Done = Callable[[Future[bytes]], None]


class Transfers:
    """A result counts against the budget from the start of its transfer until `release`. For one thread."""

    def __init__(self, agents: Agents, budget_bytes: int) -> None:
        self._agents, self._budget_bytes = agents, budget_bytes
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="transfer")
        self._waiting: deque[tuple[str, Endpoint, int, Done]] = deque()
        self._held: dict[str, int] = {}

    def fetch(self, profiling_id: str, endpoint: Endpoint, size: int, done: Done) -> None:
        self._waiting.append((profiling_id, endpoint, size, done))
        self._start_what_fits()

    def release(self, profiling_id: str) -> None:
        if self._held.pop(profiling_id, None) is not None:
            self._start_what_fits()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _start_what_fits(self) -> None:
        while self._waiting:
            profiling_id, endpoint, size, done = self._waiting[0]
            # A result larger than the whole budget goes alone.
            if self._held and sum(self._held.values()) + size > self._budget_bytes:
                return
            self._waiting.popleft()
            self._held[profiling_id] = size
            stub = self._agents.stub(endpoint)
            self._pool.submit(_download, stub, endpoint, profiling_id, size).add_done_callback(done)


def _download(stub: ReporterServiceStub, endpoint: Endpoint, profiling_id: str, size: int) -> bytes:
    request = pb.FetchResultRequest(profiling_id=profiling_id)
    stream = stub.FetchResult(request, timeout=_TIMEOUT_SECONDS, metadata=endpoint.metadata)
    received = bytearray()
    for part in stream:
        received += part.chunk
        if len(received) > size:
            stream.cancel()
            break
    if len(received) != size:
        raise ValueError(f"it announced a result of {size} bytes and sent {len(received)}")
    return bytes(received)
