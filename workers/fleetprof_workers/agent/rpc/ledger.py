"""The agent's record of each `profiling_id` and its result. It ensures that no id is captured twice."""

import asyncio
import logging
import math
import tempfile
import time
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from os import pread
from typing import IO

from fleetprof.common.linux import release_free_memory
from fleetprof.model.codes import ErrorCode
from fleetprof_protos.v1 import reporter_pb2 as pb

log = logging.getLogger(__name__)

# A worker holds thousands of replies at once, so they must be small. Larger results are streamed.
INLINE_RESULT_BYTES = 32 * 1024
_CHUNK_BYTES = 2**20
# How long an entry is kept. After an outage of the workers or Redis this long, its record has timed out.
_KEEP_SECONDS = 3600.0
# The total size of stored results. Beyond it, the oldest are dropped.
_SPOOL_BYTES = 2**30
# An expired entry is "retired": only the hash of its id is kept, in about 100 bytes.
_MAX_RETIRED = 20_000
_CLEAN_UP_SECONDS = 1.0

Outcome = tuple[pb.GetProfilingStatsReply, bytes]


@dataclass
class LedgerEntry:
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None
    # None once the result has been released or dropped.
    reply: pb.GetProfilingStatsReply | None = None
    # Holds a large result. The file has no name, so nothing is left behind if the agent is killed.
    spool: IO[bytes] | None = None
    idle_since: float = field(default_factory=time.monotonic)

    @property
    def is_running(self) -> bool:
        return self.task is not None and not self.task.done()

    def chunks(self) -> Iterator[bytes]:
        offset = 0
        while self.spool and (chunk := pread(self.spool.fileno(), _CHUNK_BYTES, offset)):
            offset += len(chunk)
            yield chunk

    def drop_result(self) -> None:
        if self.spool:
            self.spool.close()
        self.reply = self.spool = None


class Ledger:
    def __init__(self) -> None:
        self._entries: dict[str, LedgerEntry] = {}
        # The time at which each retired capture ended, by the hash of its id, in the order of retirement.
        self._retired: dict[int, float] = {}
        # A request created before this time may have been captured already, with even its hash dropped.
        self._forgotten_up_to = -math.inf
        self._clean_up: asyncio.TimerHandle | None = None

    def get(self, profiling_id: str) -> LedgerEntry | None:
        return self._entries.get(profiling_id)

    def running(self) -> list[LedgerEntry]:
        return [entry for entry in self._entries.values() if entry.is_running]

    def unclaimed(self) -> int:
        """How many captures are running, or have a result that no worker has released yet."""
        return sum(entry.is_running or entry.reply is not None for entry in self._entries.values())

    def cancel(self, profiling_id: str) -> None:
        self._entries.setdefault(profiling_id, LedgerEntry()).stop.set()

    def release(self, profiling_id: str) -> None:
        # The entry stays, so that a worker that wakes up late can't start the capture again.
        if entry := self._entries.get(profiling_id):
            entry.drop_result()

    async def capture_once(
        self,
        profiling_id: str,
        capture: Callable[[asyncio.Event], Coroutine[None, None, Outcome]],
        *,
        age_seconds: float = 0.0,
    ) -> pb.GetProfilingStatsReply | None:
        """Starts the capture or joins it. Returns None if it has already run and its result is gone."""
        may_be_forgotten = time.monotonic() - age_seconds <= self._forgotten_up_to
        if hash(profiling_id) in self._retired or (may_be_forgotten and profiling_id not in self._entries):
            return None
        entry = self._entries.setdefault(profiling_id, LedgerEntry())
        if entry.task is None:
            # The fault tests count captures by this line.
            log.debug("starting a capture", extra={"profiling_id": profiling_id})
            entry.task = asyncio.create_task(self._run_and_store(entry, capture(entry.stop)))
        # The capture continues if the caller disconnects, because another worker will retry the call.
        await asyncio.shield(entry.task)
        return entry.reply

    async def _run_and_store(self, entry: LedgerEntry, capture: Coroutine[None, None, Outcome]) -> None:
        reply, result = await capture
        if len(result) <= INLINE_RESULT_BYTES:
            reply.result, reply.result_bytes = result, len(result)
        else:
            try:
                entry.spool = await asyncio.to_thread(_spool, result)
                reply.result_bytes = len(result)
            except OSError as error:
                reply.error.code = ErrorCode.PROFILER_FAILED
                reply.error.detail = f"The agent couldn't store the result in its temporary folder: {error}."
                reply.error.remedy = "Free some space there, or point TMPDIR at another folder."
            self._give_memory_back_soon()
        entry.reply, entry.idle_since = reply, time.monotonic()

    def _give_memory_back_soon(self) -> None:
        """Once for all members of a batch, and after a worker has had time to fetch the result."""
        if self._clean_up:
            self._clean_up.cancel()
        self._clean_up = asyncio.get_running_loop().call_later(_CLEAN_UP_SECONDS, release_free_memory)

    def sweep(self) -> None:
        """Applies the limits on age, size and count."""
        cutoff = time.monotonic() - _KEEP_SECONDS
        stored_bytes = 0
        for profiling_id, entry in reversed(list(self._entries.items())):
            if entry.is_running:
                continue
            stored_bytes += entry.reply.result_bytes if entry.reply else 0
            if stored_bytes > _SPOOL_BYTES or entry.idle_since < cutoff:
                entry.drop_result()
            if entry.idle_since < cutoff:
                del self._entries[profiling_id]
                if entry.task:
                    self._retired[hash(profiling_id)] = entry.idle_since
        for key in list(self._retired)[:-_MAX_RETIRED]:
            self._forgotten_up_to = max(self._forgotten_up_to, self._retired.pop(key))


def _spool(result: bytes) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `drop_result`
    try:
        file.write(result)
        file.flush()
    except OSError:
        file.close()
        raise
    return file
