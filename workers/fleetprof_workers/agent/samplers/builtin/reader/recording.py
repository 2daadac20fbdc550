"""Samples one process for one capture, as often as its budgets allow."""

import time

from fleetprof_workers.agent.linux import scheduler
from fleetprof_workers.agent.samplers.builtin.reader.loop_watch import Loops
from fleetprof_workers.agent.samplers.builtin.reader.messages import End, Limits, Progress
from fleetprof_workers.agent.samplers.builtin.reader.pacing import Pacer
from fleetprof_workers.agent.samplers.builtin.reader.sampling import LATE_SECONDS, Sampling

_SURVEY_SECONDS = 0.1
# Between readings of an event loop.
_LOOP_SECONDS = 0.035


class Recording:
    def __init__(self, loops: Loops, kind: str, limits: Limits, *, may_pause: bool) -> None:
        self._loops = loops
        self._sampling = Sampling(loops, {kind}, _SURVEY_SECONDS, may_pause=may_pause)
        self.began_at = self._loops_due_at = self._sampling.reports.since
        self.pacer = Pacer(limits, self.began_at)
        self._own_cpu = time.thread_time()
        self._has_asked_for_real_time = False

    @property
    def end(self) -> End | None:
        return self._sampling.end

    def close(self) -> None:
        self._sampling.close()
        scheduler.ask_for_short_slices()

    def tick(self, ends_at: float) -> None:
        sampling, pacer, counts = self._sampling, self.pacer, self._sampling.reports.counts
        now, paused_before = time.monotonic(), counts["paused_seconds"]
        if (late := now - pacer.due_at) > LATE_SECONDS:
            counts["late_ticks"] += 1
            if counts["shared_core_samples"] and not self._has_asked_for_real_time:
                self._has_asked_for_real_time = True
                scheduler.ask_for_real_time()
        slot_start = pacer.slot_start
        seconds = min(pacer.end_slot(now), ends_at - slot_start)
        sampling.tick(slot_start, seconds, self._own_cpu)
        if self._loops.watches and now >= self._loops_due_at:
            self._loops_due_at = now + _LOOP_SECONDS
            self._loops.look(now)

        own_cpu = time.thread_time()
        # Waiting for a core counts as using one, so that the rate falls on a node that has none to spare.
        pacer.charge(counts["paused_seconds"] - paused_before, own_cpu - self._own_cpu + min(late, seconds))
        self._own_cpu = own_cpu
        if pacer.limits["prefers_rate"] and pacer.pauses_are_over_budget:
            sampling.may_pause = False
            pacer.forgive_pauses()
        pacer.plan_slot()

    def progress(self, until: float, *, is_last: bool) -> Progress:
        self.pacer.count_plan(self._sampling.reports.counts)
        return self._sampling.progress(until, is_last=is_last)
