"""The agent's memory of each `profiling_id`, which makes it capture at most once."""

import asyncio
import math
import tempfile
import time
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from os import pread
from typing import IO

from fleetprof.model.codes import ErrorCode
from fleetprof_protos.v1 import reporter_pb2 as pb

# A worker holds thousands of replies at once, so they must be small. The rest is streamed.
INLINE_RESULT_BYTES = 32 * 1024
_CHUNK_BYTES = 2**20
# Longer than any outage of workers or Redis that a record outlives.
_KEEP_SECONDS = 3600.0
_SPOOL_BYTES = 2**30
# After that only a hash of the id is kept, in about 100 bytes.
_MAX_RETIRED = 20_000

Outcome = tuple[pb.GetProfilingStatsReply, bytes]


@dataclass
class Entry:
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None
    # None once it has been released or dropped.
    reply: pb.GetProfilingStatsReply | None = None
    # A file with no name, so that nothing is left behind if the agent is killed.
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
        self._entries: dict[str, Entry] = {}
        # When each ended, in the order of the sweeps.
        self._retired: dict[int, float] = {}
        self._forgotten_up_to = -math.inf

    def get(self, profiling_id: str) -> Entry | None:
        return self._entries.get(profiling_id)

    def running(self) -> list[Entry]:
        return [entry for entry in self._entries.values() if entry.is_running]

    def unclaimed(self) -> int:
        return sum(entry.is_running or entry.reply is not None for entry in self._entries.values())

    def cancel(self, profiling_id: str) -> None:
        self._entries.setdefault(profiling_id, Entry()).stop.set()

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
        """None if it was captured before and the result is no longer here."""
        may_be_forgotten = time.monotonic() - age_seconds <= self._forgotten_up_to
        if hash(profiling_id) in self._retired or (may_be_forgotten and profiling_id not in self._entries):
            return None
        entry = self._entries.setdefault(profiling_id, Entry())
        if entry.task is None:
            entry.task = asyncio.create_task(self._keep(entry, capture(entry.stop)))
        # The capture outlives a caller that goes away: another worker will come for it.
        await asyncio.shield(entry.task)
        return entry.reply

    async def _keep(self, entry: Entry, capture: Coroutine[None, None, Outcome]) -> None:
        reply, result = await capture
        if len(result) <= INLINE_RESULT_BYTES:
            reply.result, reply.result_bytes = result, len(result)
        else:
            try:
                entry.spool = await asyncio.to_thread(_spool, result)
                reply.result_bytes = len(result)
            except OSError as error:
                reply.error.code = ErrorCode.PROFILER_FAILED
                reply.error.detail = f"The agent couldn't keep the result in its temporary folder: {error}."
                reply.error.remedy = "Free some space there, or point TMPDIR at another folder."
        entry.reply, entry.idle_since = reply, time.monotonic()

    def sweep(self) -> None:
        cutoff = time.monotonic() - _KEEP_SECONDS
        kept_bytes = 0
        for profiling_id, entry in reversed(list(self._entries.items())):
            if entry.is_running:
                continue
            kept_bytes += entry.reply.result_bytes if entry.reply else 0
            if kept_bytes > _SPOOL_BYTES or entry.idle_since < cutoff:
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
