"""The recent messages about one process, compressed in chunks. The oldest chunk is dropped first."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import zstandard

from fleetprof_workers.probe.samplers.builtin.reader.messages import SampleReport

# What Python needs for a chunk or a line, besides its bytes.
_OVERHEAD_BYTES = 200
_TIMES = ("since", "until", "seen_at", "seen_until")
_compressor = zstandard.ZstdCompressor()


class Chunk(NamedTuple):
    """Its messages number their frames and stacks from 0. Times are on the monotonic clock."""

    since: float
    until: float
    data: bytes
    # The seconds to add to the times in `data`, if those are from before a reboot.
    shift: float = 0.0

    def shifted(self, seconds: float) -> "Chunk":
        return Chunk(self.since + seconds, self.until + seconds, self.data, self.shift + seconds)

    def messages(self) -> Iterator[SampleReport]:
        for message in map(json.loads, zstandard.decompress(self.data).splitlines()):
            if self.shift:
                for part in (message, *message["threads"]):
                    part |= {name: part[name] + self.shift for name in _TIMES if name in part}
            yield message


class Ring:
    def __init__(self, chunks: Sequence[Chunk] = ()) -> None:
        self._chunks = deque(chunks)
        self._lines: list[bytes] = []
        self._lines_since = 0.0
        self.until = chunks[-1].until if chunks else 0.0
        self.size = sum(len(chunk.data) + _OVERHEAD_BYTES for chunk in chunks)

    @property
    def chunks(self) -> list[Chunk]:
        return [*self._chunks, *([self._open_chunk()] if self._lines else [])]

    @property
    def since(self) -> float | None:
        """None while it is empty."""
        return self._chunks[0].since if self._chunks else self._lines_since if self._lines else None

    @property
    def oldest_chunk_ends_at(self) -> float | None:
        return self._chunks[0].until if self._chunks else None

    def add(self, message: SampleReport) -> None:
        if message.get("restarts"):
            self.seal()
            self._lines_since = message["since"]
        self._lines.append(json.dumps(message, separators=(",", ":")).encode())
        self.size += len(self._lines[-1]) + _OVERHEAD_BYTES
        self.until = message["until"]

    def seal(self) -> None:
        """Ends the chunk. The next message must restart the numbering."""
        if self._lines:
            self._chunks.append(self._open_chunk())
            self.size += len(self._chunks[-1].data) + _OVERHEAD_BYTES
            self.size -= sum(len(line) + _OVERHEAD_BYTES for line in self._lines)
            self._lines = []

    def _open_chunk(self) -> Chunk:
        # The library's result keeps the room that the worst case would have needed, and a copy doesn't.
        data = bytes(bytearray(_compressor.compress(b"\n".join(self._lines))))
        return Chunk(self._lines_since, self.until, data)

    def drop_before(self, moment: float) -> None:
        while self._chunks and self._chunks[0].until <= moment:
            self.size -= len(self._chunks.popleft().data) + _OVERHEAD_BYTES

    def chunks_between(self, since: float, until: float) -> Sequence[Chunk]:
        """They never change, so another thread may read them."""
        chunks = [*self._chunks, *([self._open_chunk()] if self._lines and until > self._lines_since else [])]
        return [chunk for chunk in chunks if chunk.until > since and chunk.since < until]
