"""Keeps all recording on a node within its CPU and memory budgets."""

import time
from collections.abc import Collection
from typing import Literal

from fleetprof.model.recorders import LAST_WORDS_SECONDS, RECORDING_RATE
from fleetprof_workers.agent.flight.history import History
from fleetprof_workers.agent.samplers.builtin.reader.messages import Limits
from fleetprof_workers.agent.settings import AgentSettings

# Of a process's time, as the reader measures a pause. Waking its core afterwards adds over half.
_PAUSE_SHARE = 0.0015
# The rest of the CPU budget is for the agent's own part, and for opening new processes.
_READER_SHARE = 0.8
# The rest of the memory budget is for the reader's cache of code objects.
_RING_SHARE, _BYTES_PER_CODE = 0.7, 1500
# The rate falls when the rings are this full, and rises again below the second share.
_NEARLY_FULL, _ROOMY = 0.8, 0.6
# A change of rate shows in the rings' size only with the next chunks.
_ADJUST_SECONDS = 20.0


class Budget:
    def __init__(self, settings: AgentSettings) -> None:
        self._cores = settings.recording_cpu_budget * _READER_SHARE
        self._ring_bytes = settings.recording_memory_bytes * _RING_SHARE
        self.max_codes = int(settings.recording_memory_bytes * (1 - _RING_SHARE) / _BYTES_PER_CODE)
        self._wanted_rate, self._adjust_at = RECORDING_RATE, 0.0
        # What the reader achieves.
        self.rate = float(RECORDING_RATE)
        self.used_bytes = 0

    @property
    def limits(self) -> Limits:
        return Limits(rate=self._wanted_rate, pause_share=_PAUSE_SHARE, cores=self._cores, prefers_rate=False)

    @property
    def limited_by(self) -> Literal["cpu", "memory"] | None:
        if self.rate < 0.9 * self._wanted_rate:
            return "cpu"
        return "memory" if self._wanted_rate < RECORDING_RATE else None

    def enforce(self, histories: Collection[History]) -> None:
        """Drops what has expired. If memory is short, lowers the rate, and at last drops the oldest."""
        now = time.monotonic()
        for history in histories:
            expiry = now - max(history.keep, LAST_WORDS_SECONDS)
            if history.ended_at and now < history.held_until:
                expiry = min(expiry, history.ended_at - LAST_WORDS_SECONDS)
            history.ring.drop_before(expiry)
        self.used_bytes = sum(history.size for history in histories)
        share = self.used_bytes / self._ring_bytes
        if now >= self._adjust_at and not _ROOMY < share < _NEARLY_FULL:
            changed = self._wanted_rate * 2 // 3 if share >= _NEARLY_FULL else self._wanted_rate + 2
            if (rate := min(max(changed, 1), RECORDING_RATE)) != self._wanted_rate:
                self._wanted_rate, self._adjust_at = rate, now + _ADJUST_SECONDS
        while self.used_bytes > self._ring_bytes:
            # Last words that have yet to be stored go last.
            ends = {(now < h.held_until, end): h for h in histories if (end := h.ring.oldest_chunk_ends_at)}
            if not ends:
                return
            ring, size = ends[min(ends)].ring, ends[min(ends)].ring.size
            ring.drop_before(min(ends)[1])
            self.used_bytes -= size - ring.size
