"""Keeps all recording on a node within its CPU and memory budgets."""

import time
from collections.abc import Collection

from fleetprof.model.recorders import LAST_WORDS_SECONDS, RECORDING_RATE
from fleetprof_workers.agent.flight.history import History
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.probe.samplers.builtin.reader.messages import SamplingLimits

# The reader may spend this share of a process's time on that process's cores. Context switches are extra.
_DELAY_SHARE = 0.003
# The rest of the CPU budget is for the agent's own part, and for opening new processes.
_READER_SHARE = 0.8
# The rest of the memory budget is for the reader's cache of code objects.
_RING_SHARE, _BYTES_PER_CODE = 0.7, 2200
# The rate falls when the rings are this full, and rises again below the second share.
_NEARLY_FULL, _ROOMY = 0.8, 0.6
# A change of rate shows in the rings' size only with the next chunks.
_ADJUST_SECONDS = 20.0


class Budget:
    def __init__(self, settings: AgentSettings) -> None:
        cores = settings.recording_cpu_budget * _READER_SHARE
        self.limits = SamplingLimits(
            rate=RECORDING_RATE, delay_share=_DELAY_SHARE, cores=cores, prefers_rate=False
        )
        self._ring_bytes = settings.recording_memory_bytes * _RING_SHARE
        self.max_codes = int(settings.recording_memory_bytes * (1 - _RING_SHARE) / _BYTES_PER_CODE)
        self._adjust_at = 0.0
        self.used_bytes = 0

    def enforce(self, histories: Collection[History]) -> None:
        """Drops what has expired. If memory is short, slows the largest rings, then drops their chunks."""
        now = time.monotonic()
        for history in histories:
            expiry = now - max(history.keep, LAST_WORDS_SECONDS)
            if history.ended_at and now < history.held_until:
                expiry = min(expiry, history.ended_at - LAST_WORDS_SECONDS)
            history.ring.drop_before(expiry)
        self.used_bytes = sum(history.size for history in histories)
        share = self.used_bytes / self._ring_bytes
        if now >= self._adjust_at and not _ROOMY < share < _NEARLY_FULL:
            for history in histories:
                rate = min(history.wanted_rate + 2, RECORDING_RATE)
                if share >= _NEARLY_FULL:
                    is_large = history.size >= _ROOMY * self._ring_bytes / len(histories)
                    rate = max(history.wanted_rate * 2 // 3, 1) if is_large else history.wanted_rate
                if rate != history.wanted_rate:
                    history.wanted_rate, self._adjust_at = rate, now + _ADJUST_SECONDS
        while self.used_bytes > self._ring_bytes:
            droppable = [history for history in histories if history.ring.oldest_chunk_ends_at]
            if not droppable:
                return
            # The samples of a death that has not been stored yet are dropped last.
            ring = max(droppable, key=lambda history: (now >= history.held_until, history.size)).ring
            size = ring.size
            ring.drop_before(ring.oldest_chunk_ends_at or 0.0)
            self.used_bytes -= size - ring.size
