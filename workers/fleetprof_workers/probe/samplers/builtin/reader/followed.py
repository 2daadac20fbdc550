"""One process that the flight recorder follows, for both `cpu` and `wall`."""

import time
from contextlib import ExitStack

from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.cores import Cores
from fleetprof_workers.probe.samplers.builtin.reader.dump import probe
from fleetprof_workers.probe.samplers.builtin.reader.fair_shares import Share
from fleetprof_workers.probe.samplers.builtin.reader.gunicorn import WORKER_FILES, worker_timeout
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess
from fleetprof_workers.probe.samplers.builtin.reader.loop_watch import Loops
from fleetprof_workers.probe.samplers.builtin.reader.messages import EventLoops, SampleReport
from fleetprof_workers.probe.samplers.builtin.reader.sampling import Sampling

_SURVEY_SECONDS = 0.3
_MESSAGE_SECONDS = 1.5
# A dead process has no RSS, so it is also read between reports, this often while the process runs.
_RSS_SECONDS = 0.2
# The agent keeps and drops the past in chunks of this length. Each can be read without the others.
CHUNK_SECONDS = 20.0
# A process's CPU clock lags by a timer tick, and so misses the start of a burst. It is trusted alone only
# after it has stood still for this many ticks.
_QUIET_TICKS = 20


class FollowedProcess:
    """Its methods raise any of `READ_ERRORS`."""

    def __init__(self, pid: int, start_ticks: int, cores: Cores, rate: int) -> None:
        self.pid = pid
        with ExitStack() as stack:
            self.process = InspectedProcess(pid, start_ticks, cores)
            stack.callback(self.process.close)
            self.probe = probe(self.process)
            self.process.look_for_libraries()
            self._loops = Loops(self.process)
            self._sampling = Sampling(self._loops, {"cpu", "wall"}, _SURVEY_SECONDS)
            stack.callback(self._sampling.close)
            self.close = stack.pop_all().close
        self._covered_until = self._chunk_began_at = self._seen_at = self._sampling.reports.since
        self.share = Share(rate, self._covered_until)
        self._knows_timeout = False
        self._cpu_seconds: float | None = None
        self._rss_bytes, self._rss_due_at = 0, 0.0
        self._quiet_ticks = self._skipped_ticks = 0
        # While it is dormant its ticks are skipped, at the cost of reading its CPU clock.
        self._is_dormant, self._has_ticked = False, False
        self._unsent: list[SampleReport] = []

    @property
    def has_ended(self) -> bool:
        return self._sampling.end is not None

    def has_news(self, now: float) -> bool:
        return self._has_ticked or now - self._chunk_began_at >= CHUNK_SECONDS

    def is_due(self, slot_end: float) -> bool:
        """Call it once for each tick, and then `tick` if it returns True."""
        cpu_seconds = procfs.cpu_seconds(self.pid)
        if cpu_seconds != self._cpu_seconds or cpu_seconds is None:
            self._cpu_seconds, self._quiet_ticks = cpu_seconds, 0
            if slot_end >= self._rss_due_at:
                self._rss_bytes = procfs.rss_bytes(self.pid) or self._rss_bytes
                self._rss_due_at = slot_end + _RSS_SECONDS
        elif self._is_dormant and (self._quiet_ticks > _QUIET_TICKS or self._sampling.is_still()):
            self._quiet_ticks += 1
            self._skipped_ticks += 1
            self.share.meter.ticks += 1
            self._covered_until, self._seen_at = slot_end, time.monotonic()
            return False
        self._is_dormant = False
        if self._covered_until - self._sampling.reports.since > _MESSAGE_SECONDS and not self._has_ticked:
            # Within one message, samples are taken to be spread evenly over its time.
            self._unsent.append(self._next_message())
        return slot_end > self._covered_until

    def tick(self, now: float, slot_end: float, delay_share: float, *, is_late: bool) -> None:
        sampling, cores = self._sampling, self.process.cores
        borrowed_before, seconds = cores.borrowed_seconds, slot_end - self._covered_until
        self._count_skipped()
        sampling.tick(now, self._covered_until, seconds, is_late=is_late)
        if sampling.preempted:
            cores.avoid(sampling.preempted.core)
        if self.process.runs_same_program():
            self._seen_at = now
        is_held = bool(self._loops.watches) and self._loops.look(now, sampling.readings)
        self.share.charge_delay(cores.borrowed_seconds - borrowed_before, delay_share, now)
        self.share.meter.ticks += 1
        self._covered_until = slot_end
        self._quiet_ticks += 1
        self._is_dormant = self._quiet_ticks >= sampling.ticks_to_check_all and not is_held
        self._has_ticked = True

    def _count_skipped(self) -> None:
        self._sampling.skip(self._skipped_ticks)
        for watch in self._loops.watches.values():
            watch.skip(self._skipped_ticks)
        self._skipped_ticks = 0

    def take_messages(self, now: float) -> list[SampleReport]:
        messages, self._unsent = [*self._unsent, self._next_message()], []
        if now - self._chunk_began_at >= CHUNK_SECONDS:
            self._sampling.restart_numbering()
            self.process.memory.forget_pages()
            self._chunk_began_at = now
        return messages

    def _next_message(self) -> SampleReport:
        self._count_skipped()
        watched = len(self._loops.watches)
        message = self._sampling.next_message(self._covered_until)
        # An event loop that has just been noticed may be blocked, so its ticks can't be skipped.
        self._is_dormant &= len(self._loops.watches) == watched and not self._sampling.lacks_peers
        message["end"] = self._sampling.end
        if self.has_ended:
            message["seen_at"] = self._seen_at
        if message["rss_bytes"]:
            self._rss_bytes = message["rss_bytes"]
        elif self.has_ended:
            message["rss_bytes"] = self._rss_bytes
        counts = message["counts"]
        counts["planned_ticks"] = counts["ticks"]
        counts["planned_seconds"] = message["until"] - message["since"]
        if loops := self._loops.take_reports():
            message["event_loops"] = EventLoops(loops=loops, tasks=None)
        if not self._knows_timeout and any(WORKER_FILES in file for _, file, _ in message["frames"]):
            message["worker_timeout"] = worker_timeout(self.process)
            self._knows_timeout = message["worker_timeout"] is not None
        self._has_ticked = False
        return message
